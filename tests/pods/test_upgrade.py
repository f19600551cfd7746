"""The latest release's chart and image, upgraded to the checkout under live traffic."""

import subprocess

import pytest

from rigs.install import COMMAND
from rigs.node.upgrade import (
    SPECS,
    TEAM,
    assert_nothing_is_lost,
    installed,
    upgrade_to_the_checkout,
)
from rigs.released import LATEST, field_paths, released_source, spec_and_status_schema

pytestmark = pytest.mark.timeout(1200)


def paths_in(value, path):
    if isinstance(value, list):
        for item in value:
            yield from paths_in(item, path)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield f"{path}.{name}"
            yield from paths_in(inner, f"{path}.{name}")


def test_the_guards_use_every_released_field():
    released = field_paths(spec_and_status_schema(released_source(LATEST)))
    fields = {path for path in released if path.startswith("spec.") and "=" not in path}
    assert fields - set(paths_in(list(SPECS.values()), "spec")) == set()


@pytest.fixture
def released(cluster, tmp_path):
    with installed(cluster, LATEST, tmp_path):
        yield


def test_an_upgrade_cuts_no_stream_and_keeps_guards_convictions_and_counters(cluster, released):
    assert_nothing_is_lost(cluster, lambda: upgrade_to_the_checkout(cluster), cluster.product_image)
    printed = subprocess.run([*COMMAND, "check"], env=cluster.environment(), capture_output=True, text=True).stdout
    assert "stopped at" not in printed
    assert f"FAIL  {TEAM}/llama: Healthy is False (AllReplicasFail)" in printed
