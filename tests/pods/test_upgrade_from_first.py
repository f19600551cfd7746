"""The first release, upgraded to the checkout while nobody calls. What it stored must still open."""

import re

import pytest

from rigs.client import ask, question
from rigs.install import CHART, NAMESPACE, RELEASE
from rigs.manifests import guard
from rigs.node import REPOSITORY
from rigs.node.release import (
    envoy_gateway,
    image_flag,
)
from rigs.node.upgrade import POOL, SPECS, TEAM, assert_guards_hold, images, installed, lasting_state
from rigs.processes import output_of, wait_until
from rigs.released import FIRST

pytestmark = pytest.mark.timeout(1200)


def stream_timeouts(cluster):
    responses = (cluster.get("ig", name, namespace=TEAM)["spec"]["responses"] for name in ("pool", "llama"))
    return [(one.get("firstOutputTimeout"), one.get("idleTimeout")) for one in responses]


def assert_the_manuals_command_removes_only_stored_defaults(cluster):
    manual = (REPOSITORY / "CHANGELOG.md").read_text()
    (command,) = (block for block in re.findall(r"```sh\n(.*?)```", manual, re.DOTALL) if "idleTimeout" in block)
    assert stream_timeouts(cluster) == [("300s", "120s"), ("200s", "100s")]
    output_of(["bash", "-eo", "pipefail", "-c", command], env=cluster.environment())
    assert stream_timeouts(cluster) == [(None, None), ("200s", "100s")]


def test_stored_guards_convictions_and_counters_still_open(cluster, tmp_path):
    with installed(cluster, FIRST, tmp_path):
        before = lasting_state(cluster)
        assert sorted(before["pool replicas"].values()) == ["Healthy", "Quarantined"]
        values = ("--reset-then-reuse-values", image_flag(cluster.product_image), "--wait", "--timeout=5m")
        cluster.helm("upgrade", RELEASE, CHART, "--namespace", NAMESPACE, *values)
        for component in ("operator", "gateway"):
            wait_until(lambda one=component: images(cluster, one) == {cluster.product_image}, "old pods to end", 300)
        # An edit shows that a new operator has taken over the status.
        cluster.apply(guard(TEAM, "pool", routing=None, **SPECS["pool"], budget={"maxOutputTokens": 100}))
        assert lasting_state(cluster) == before
        assert [ask(POOL, question(max_tokens=20)).status for _ in range(8)] == [200] * 8
        with envoy_gateway(cluster, TEAM) as theirs:
            assert_guards_hold(theirs)
        assert_the_manuals_command_removes_only_stored_defaults(cluster)
