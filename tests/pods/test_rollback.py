"""`helm rollback` from the checkout to the latest release, under live traffic."""

import pytest

from rigs.install import CHART, NAMESPACE, RELEASE
from rigs.node.release import SHARED, envoy_gateway, has_left, image_flag, live_streams, pods
from rigs.node.upgrade import (
    LLAMA,
    POOL,
    RESUMING,
    TEAM,
    assert_an_edit_takes_effect,
    assert_guards_hold,
    images,
    installed,
    is_led_by,
    lasting_state,
)
from rigs.processes import wait_until
from rigs.released import LATEST
from rigs.steady import steady_requests

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture
def upgraded(cluster, tmp_path):
    """The checkout has since written every guard's status, which the release must then read."""
    with installed(cluster, LATEST, tmp_path):
        values = ("--reset-then-reuse-values", image_flag(cluster.product_image))
        cluster.helm("upgrade", RELEASE, CHART, "--namespace", NAMESPACE, *values)
        wait_until(lambda: is_led_by(cluster, cluster.product_image), "the operators to be replaced", 400)
        wait_until(lambda: images(cluster, "gateway") == {cluster.product_image}, "the gateway to be replaced", 400)
        assert_an_edit_takes_effect(cluster, 200)
        yield


def test_a_rollback_cuts_no_stream_and_keeps_guards_convictions_and_counters(cluster, upgraded):
    before, (newer,) = lasting_state(cluster), pods(cluster, "gateway")
    assert sorted(before["pool replicas"].values()) == ["Healthy", "Quarantined"]
    gateway = (f"deployment/{RELEASE}-gateway", "--namespace", NAMESPACE)
    with envoy_gateway(cluster, TEAM) as theirs:
        with (
            steady_requests(LLAMA, POOL, max_tokens=20),
            live_streams(cluster, TEAM, [LLAMA, SHARED, RESUMING, theirs]),
        ):
            # The pause makes the mixed state last: the checkout's Envoy and processor, under released operators.
            cluster.kubectl("rollout", "pause", *gateway)
            cluster.helm("rollback", RELEASE, "--namespace", NAMESPACE)
            wait_until(lambda: is_led_by(cluster, LATEST.image), "the released operators to return", 400)
            assert_an_edit_takes_effect(cluster, 100)
            assert images(cluster, "gateway") == {cluster.product_image}
            assert lasting_state(cluster) == before
            assert_guards_hold(theirs)

            cluster.kubectl("rollout", "resume", *gateway)
            wait_until(lambda: has_left(cluster, TEAM, newer), "the newer pod to leave the guard's Service", 400)
            assert_an_edit_takes_effect(cluster, 50)
        wait_until(lambda: images(cluster, "gateway") == {LATEST.image}, "the newer pod to end", 120)
        assert lasting_state(cluster) == before
        assert_guards_hold(theirs)
    # The release knows nothing of the policy on port 9003, and would never let a new gateway through it.
    wait_until(lambda: not cluster.get("networkpolicy", f"{RELEASE}-processor", namespace=NAMESPACE), "it to go")
