import copy
import re

import pytest

from inferenceguard_operator.attach import CREATED, Cluster, UnlistedError, changes
from inferenceguard_operator.attach.envoy_gateway import EXTENSION_POLICY
from inferenceguard_operator.attach.istio import ENVOY_FILTER
from rigs.gateway_api import CONTROLLERS, attached, guard, ready, route, rule

ROUTES = [route(rules=[rule("chat"), rule("admin")]), route("team/other")]


def objects(flavour, *targets, **policy):
    return attached([*ready(flavour), *ROUTES], guard(targets=targets or ["llama"]), **policy).objects


def kinds(things):
    return [one["kind"] for one in things]


@pytest.mark.parametrize("flavour", CONTROLLERS)
def test_a_default_from_the_server_is_no_change_but_a_dropped_field_is(flavour):
    stored = copy.deepcopy(objects(flavour, "llama#chat"))
    for thing in stored:
        thing["spec"]["defaulted"] = True
    assert changes.puts(objects(flavour, "llama#chat"), Cluster(stored)) == ()
    assert kinds(put.wanted for put in changes.puts(objects(flavour), Cluster(stored))) == kinds(stored[-1:])


@pytest.mark.parametrize("flavour", CONTROLLERS)
def test_only_what_brings_new_requests_widens(flavour):
    def widens(before, after):
        return {put.widens for put in changes.puts(after, Cluster(before))}

    one, both = objects(flavour), objects(flavour, "llama", "other")
    assert [widens((), one), widens(one, both), widens(both, one)] == [{True}, {True}, {False}]
    assert widens(objects(flavour, fail_closed=True), one) == {False}


def test_objects_go_one_at_a_time_from_the_policy_back():
    left, order = list(objects("kgateway")), []
    while going := changes.removable(left, Cluster(left)):
        order.append(kinds(going))
        left = [one for one in left if one not in going]
    assert order == [["TrafficPolicy"], ["GatewayExtension"], ["ReferenceGrant"]]


@pytest.mark.parametrize(("unlisted", "going"), [(EXTENSION_POLICY, []), (ENVOY_FILTER, ["ReferenceGrant"])])
def test_a_grant_stays_while_a_policy_that_needs_it_may_exist(unlisted, going):
    grant, _ = objects("envoy-gateway")
    assert kinds(changes.removable([grant], Cluster([grant], {unlisted: "forbidden"}))) == going


def test_a_kind_that_could_not_be_listed_is_not_empty():
    with pytest.raises(UnlistedError, match=r"Cannot list envoyfilters\.networking\.istio\.io: forbidden"):
        Cluster((), {ENVOY_FILTER: "forbidden"}).all(ENVOY_FILTER)
    assert Cluster((), {ENVOY_FILTER: "forbidden"}).all(CREATED[0]) == []


@pytest.mark.parametrize(
    ("flavour", "name"),
    [
        ("envoy-gateway", "httproute/{}/llama/rule/1/match/0/*"),
        ("kgateway", "listener~80~*-route-3-httproute-llama-{}-1-0-admin-matcher-0"),
    ],
)
def test_objects_alone_give_patterns_for_their_own_namespace(flavour, name):
    (pattern,) = changes.rough_patterns(objects(flavour))
    assert [bool(re.fullmatch(pattern, name.format(space))) for space in ("team", "another")] == [True, False]
