"""What stays of a gateway's policy once its guard has left a target."""

import math
import re

import pytest

from inferenceguard_operator.attach import WATCHED, Cluster, changes
from inferenceguard_operator.attach.draining import Drain, drain
from inferenceguard_operator.attach.envoy_gateway import EXTENSION_POLICY
from rigs.gateway_api import attached, client_policy, gateway, guard, ready, route, rule, target, thing

SIDE_BUFFERS = client_policy(name="side")
SIDE_BUFFERS["spec"]["targetRefs"] = [target("Gateway", "side")]
WORLD = [
    *ready("envoy-gateway"),
    *gateway("envoy-gateway", "side"),
    SIDE_BUFFERS,
    route(rules=[rule("chat"), rule("admin")]),
    route("team/near"),
    route("team/far", parents=[{"namespace": "edge", "name": "side"}]),
]


def objects(*targets):
    return attached(WORLD, guard(targets=targets), fail_closed=True).objects if targets else ()


def drained(present, *targets, more=(), before=None, now=0, unlisted=None):
    """`targets` are those that the guard still has."""
    cluster = Cluster([*WORLD, *present, guard(targets=targets), *more], unlisted)
    return drain(before or Drain(), objects(*targets), present, cluster, now, lingers=True)


def passes(found, name, index=0):
    return any(re.fullmatch(one, f"httproute/team/{name}/rule/{index}/match/0/*") for one in found.route_patterns)


def test_a_policy_with_no_guard_fails_open_and_goes_when_its_time_is_up():
    grant, policy = objects("llama#chat")
    first = drained([grant, policy])
    (put,) = first.puts
    assert (put.wanted["spec"]["extProc"][0]["failOpen"], put.widens) == (True, False)
    assert [passes(first, "llama", index) for index in (0, 1)] == [True, False]

    later = drained([grant, put.wanted], before=first, now=69)
    assert (later.held, later.puts, later.next_end) == ((grant, put.wanted), (), 70)
    over = drained([grant, put.wanted], before=later, now=70)
    assert (over.held, over.next_end, passes(over, "llama")) == ((), math.inf, True)


def test_istios_filter_loses_its_patches_at_once_and_goes_when_its_time_is_up():
    (envoy_filter,) = attached([*ready("istio"), route()]).objects
    first = drained([envoy_filter])
    (put,) = first.puts
    assert (put.wanted["spec"]["configPatches"], put.widens) == ([], False)

    later = drained([put.wanted], before=first, now=54)
    assert (later.held, later.puts, later.next_end) == ((put.wanted,), (), 55)
    over = drained([put.wanted], before=later, now=55)
    assert (over.held, over.next_end, drained([put.wanted], before=over, now=56).held) == ((), math.inf, ())
    assert drain(later, [envoy_filter], [put.wanted], Cluster([]), 54, lingers=False) == Drain(), "its guard is back"


def test_a_target_drains_only_if_its_gateway_has_no_other():
    present = objects("llama", "near", "far")
    found = drained(present, "llama")
    (put,) = found.amend(changes.puts(objects("llama"), Cluster(present)))
    assert [one["name"] for one in put.wanted["spec"]["targetRefs"]] == ["llama", "far"]
    assert not put.wanted["spec"]["extProc"][0]["failOpen"], "the target that is left still fails closed"
    assert [passes(found, name) for name in ("llama", "far")] == [False, True]


@pytest.mark.parametrize(
    "claimant",
    [
        guard("team/successor", ["llama#chat"]),
        thing(EXTENSION_POLICY.api_version, EXTENSION_POLICY.name, "team/a", guard()["spec"]),
    ],
    ids=["a-guard", "another-policy"],
)
def test_a_drain_gives_way_to_whatever_claims_its_route(claimant):
    present = objects("llama")
    assert drained(present, more=[claimant], before=drained(present), now=1) == Drain()


def test_a_target_that_is_put_back_is_judged_again():
    present = objects("llama")
    assert drained(present, "llama", before=drained(present), now=1) == Drain()


def test_a_failed_listing_does_not_end_a_drain():
    assert drained(objects("llama"), unlisted=dict.fromkeys(WATCHED, "forbidden")).next_end == 70


@pytest.mark.parametrize(("timeout", "end"), [("5m", 310), ("999h", 3610)])
def test_it_lasts_as_long_as_the_gateways_own_drain_within_a_bound(timeout, end):
    proxy = thing(EXTENSION_POLICY.api_version, "EnvoyProxy", "edge/own", {"shutdown": {"drainTimeout": timeout}})
    _, main = gateway("envoy-gateway")
    main["spec"]["infrastructure"] = {"parametersRef": {"name": "own"}}
    assert drained(objects("llama"), more=[proxy, main]).next_end == end
