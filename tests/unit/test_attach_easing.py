"""How a policy that fails closed first goes onto a gateway."""

import math
from datetime import datetime

import pytest

from inferenceguard_operator.attach import Cluster, changes
from inferenceguard_operator.attach.easing import eased
from rigs.gateway_api import NOW, attached, guard, ready, route

START = datetime.fromisoformat(NOW).timestamp()


def wanted(flavour, *targets, fail_closed=True):
    world = [*ready(flavour), route(), route("team/near")]
    return attached(world, guard(targets=targets or ["llama"]), fail_closed=fail_closed).objects


def stored(objects):
    return [one | {"metadata": one["metadata"] | {"creationTimestamp": NOW}} for one in objects]


def written(objects, present, seconds, fail_closed=True):
    puts, next_time = eased(changes.puts(objects, Cluster(stored(present))), fail_closed, START + seconds)
    return [put.wanted for put in puts], next_time - START


def test_envoy_gateways_policy_fails_open_for_its_first_seconds():
    closed = wanted("envoy-gateway")
    first, _ = written(closed, [], 0)
    assert [one["spec"] for one in first] == [one["spec"] for one in wanted("envoy-gateway", fail_closed=False)]
    assert written(closed, first, 1) == ([], 5)
    assert written(closed, first, 5) == ([closed[-1]], math.inf)
    assert written(closed, first, -3600) == ([closed[-1]], math.inf), "the API server's clock is ahead"


def test_istios_filter_at_first_only_names_the_processors():
    closed = wanted("istio")
    first, _ = written(closed, [], 0)
    assert (first[0]["spec"]["configPatches"], first[0]["metadata"]) == ([], closed[0]["metadata"])
    assert [written(closed, first, seconds) for seconds in (1, 5)] == [([], 5), (list(closed), math.inf)]


@pytest.mark.parametrize("flavour", ["envoy-gateway", "istio"])
def test_a_policy_that_fails_closed_already_is_never_opened(flavour):
    wider = wanted(flavour, "llama", "near")
    assert written(wider, wanted(flavour), 1) == ([wider[-1]], math.inf)


@pytest.mark.parametrize("flavour", ["envoy-gateway", "istio", "kgateway"])
def test_a_guard_that_fails_open_is_written_at_once(flavour):
    objects = wanted(flavour, fail_closed=False)
    assert written(objects, [], 0, fail_closed=False) == (list(objects), math.inf)
