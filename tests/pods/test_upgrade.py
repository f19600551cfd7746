"""The latest release's chart and image, upgraded to the checkout under live traffic."""

import subprocess

import pytest

from rigs.install import CHART, COMMAND, NAMESPACE, RELEASE
from rigs.node.release import (
    SHARED,
    envoy_gateway,
    has_left,
    image_flag,
    live_streams,
    pods,
)
from rigs.node.upgrade import (
    LLAMA,
    POOL,
    RESUMING,
    SPECS,
    TEAM,
    assert_an_edit_takes_effect,
    assert_guards_hold,
    images,
    installed,
    is_led_by,
    lasting_state,
)
from rigs.processes import wait_until
from rigs.released import LATEST, field_paths, released_source, spec_and_status_schema
from rigs.steady import steady_requests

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
    before, (old,) = lasting_state(cluster), pods(cluster, "gateway")
    assert sorted(before["pool replicas"].values()) == ["Healthy", "Quarantined"]
    assert before["gateway policies"]
    gateway = (f"deployment/{RELEASE}-gateway", "--namespace", NAMESPACE)
    with envoy_gateway(cluster, TEAM) as theirs:
        assert_guards_hold(theirs)
        with (
            steady_requests(LLAMA, POOL, max_tokens=20),
            live_streams(cluster, TEAM, [LLAMA, SHARED, RESUMING, theirs] * 2),
        ):
            # The pause makes the mixed state last: the released Envoy and processor, under new operators.
            cluster.kubectl("rollout", "pause", *gateway)
            values = ("--reset-then-reuse-values", image_flag(cluster.product_image))
            cluster.helm("upgrade", RELEASE, CHART, "--namespace", NAMESPACE, *values)
            wait_until(lambda: is_led_by(cluster, cluster.product_image), "the operators to be replaced", 300)
            assert_an_edit_takes_effect(cluster, 100)
            assert images(cluster, "gateway") == {LATEST.image}
            assert lasting_state(cluster) == before
            assert_guards_hold(theirs)

            cluster.kubectl("rollout", "resume", *gateway)
            wait_until(lambda: has_left(cluster, TEAM, old), "the old pod to leave the guard's Service", 300)
            assert_an_edit_takes_effect(cluster, 50)
        wait_until(lambda: images(cluster, "gateway") == {cluster.product_image}, "the old pod to end", 120)
        assert lasting_state(cluster) == before
        assert_guards_hold(theirs)
    printed = subprocess.run([*COMMAND, "check"], env=cluster.environment(), capture_output=True, text=True).stdout
    assert "stopped at" not in printed
    assert f"FAIL  {TEAM}/llama: Healthy is False (AllReplicasFail)" in printed
