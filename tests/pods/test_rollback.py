"""`helm rollback` from the checkout to the latest release, under live traffic."""

import pytest

from rigs.install import NAMESPACE, RELEASE
from rigs.node.upgrade import (
    assert_an_edit_takes_effect,
    assert_nothing_is_lost,
    images,
    installed,
    is_led_by,
    upgrade_to_the_checkout,
)
from rigs.processes import wait_until
from rigs.released import LATEST

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture
def upgraded(cluster, tmp_path):
    """The checkout has since written every guard's status, which the release must then read."""
    with installed(cluster, LATEST, tmp_path):
        upgrade_to_the_checkout(cluster)
        wait_until(lambda: is_led_by(cluster, cluster.product_image), "the operators to be replaced", 400)
        wait_until(lambda: images(cluster, "gateway") == {cluster.product_image}, "the gateway to be replaced", 400)
        assert_an_edit_takes_effect(cluster, 200)
        yield


def test_a_rollback_cuts_no_stream_and_keeps_guards_convictions_and_counters(cluster, upgraded):
    assert_nothing_is_lost(cluster, lambda: cluster.helm("rollback", RELEASE, "--namespace", NAMESPACE), LATEST.image)
    # The release knows nothing of the policy on port 9003, and would never let a new gateway through it.
    wait_until(lambda: not cluster.get("networkpolicy", f"{RELEASE}-processor", namespace=NAMESPACE), "it to go")
