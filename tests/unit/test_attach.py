import re

import pytest

from inferenceguard_operator.attach import ProcessorService
from rigs.gateway_api import (
    CONTROLLERS,
    HTTP,
    NOW,
    attached,
    client_policy,
    gateway,
    guard,
    ready,
    route,
    rule,
    target,
    thing,
)

EARLIER, LATER = "2025-01-01T00:00:00Z", "2027-01-01T00:00:00Z"
TWO_RULES = [rule("chat", "/v1"), rule("admin", "/admin")]
TWO_LISTENERS = (HTTP, HTTP | {"name": "second"})
ON_SECOND = [{"namespace": "edge", "name": "main", "sectionName": "second"}]
EG, ISTIO, KGATEWAY = ready("envoy-gateway"), ready("istio"), ready("kgateway")


def extension_policy(key, *targets, kind="EnvoyExtensionPolicy", **spec):
    return thing("gateway.envoyproxy.io/v1alpha1", kind, key, {"targetRefs": list(targets)} | spec)


def traffic_policy(key, *targets, kind="TrafficPolicy", **spec):
    return thing("gateway.kgateway.dev/v1alpha1", kind, key, {"targetRefs": list(targets)} | spec)


def listener_policy(**spec):
    return traffic_policy("edge/buffers", target("Gateway", "main"), kind="ListenerPolicy", **spec)


def conditions(attachment, name="main"):
    (entry,) = (one for one in attachment.ancestors if one["ancestorRef"]["name"] == name)
    return {one["type"]: one for one in entry["conditions"]}


def patches(attachment):
    return attachment.objects[0]["spec"]["configPatches"]


@pytest.mark.parametrize(
    ("flavour", "expected"),
    [
        ("envoy-gateway", [("ReferenceGrant", "inferenceguard"), ("EnvoyExtensionPolicy", "team")]),
        ("istio", [("EnvoyFilter", "edge")]),
        ("kgateway", [("ReferenceGrant", "inferenceguard"), ("GatewayExtension", "team"), ("TrafficPolicy", "team")]),
    ],
)
def test_objects_come_in_order_and_name_their_guard(flavour, expected):
    made = attached([*ready(flavour), route()]).objects
    assert [(one["kind"], one["metadata"]["namespace"]) for one in made] == expected
    for metadata in (one["metadata"] for one in made):
        assert metadata["annotations"]["inferenceguard.io/guard"] == "team/llama"


@pytest.mark.parametrize("objects", [EG, KGATEWAY])
def test_the_grant_is_for_the_object_that_names_the_processor_and_only_across_namespaces(objects):
    grant, referrer, *_ = attached([*objects, route()]).objects
    group = referrer["apiVersion"].partition("/")[0]
    assert grant["spec"]["from"] == [{"group": group, "kind": referrer["kind"], "namespace": "team"}]
    assert grant["spec"]["to"] == [{"group": "", "kind": "Service", "name": "processor"}]
    beside = attached([*objects, route()], processor=ProcessorService("processor", "team", 9002))
    assert beside.objects[0]["kind"] == referrer["kind"]


@pytest.mark.parametrize("fail_closed", [True, False])
def test_the_failure_policy_is_always_written(fail_closed):
    eg, istio, kgateway = (attached([*one, route()], fail_closed=fail_closed) for one in (EG, ISTIO, KGATEWAY))
    assert eg.objects[1]["spec"]["extProc"][0]["failOpen"] is not fail_closed
    assert (
        patches(istio)[0]["patch"]["value"]["typed_config"]["extension_config"]["typed_config"]["failure_mode_allow"]
        is not fail_closed
    )
    assert kgateway.objects[1]["spec"]["extProc"]["failOpen"] is not fail_closed


@pytest.mark.parametrize(
    ("objects", "claim", "name", "ours"),
    [
        (EG, "a.b", "httproute/team/a.b/rule/7/match/2/api_example_com", True),
        (EG, "a.b", "httproute/team/a.b/rule/0/match/-1/*", True),
        (EG, "a.b", "httproute/team/a-b/rule/0/match/0/*", False),
        (EG, "a.b", "httproute/team/a.b2/rule/0/match/0/*", False),
        (EG, "a.b#chat", "httproute/team/a.b/rule/0/match/0/*", True),
        (EG, "a.b#chat", "httproute/team/a.b/rule/1/match/0/*", False),
        (KGATEWAY, "a.b", "listener~80~example_com-route-3-httproute-a.b-team-1-0-admin-matcher-0", True),
        (KGATEWAY, "a.b#chat", "listener~80~example_com-route-3-httproute-a.b-team-1-0-admin-matcher-0", False),
        (KGATEWAY, "a.b", "listener~80~*-route-0-httproute-a.b-team-2-0-0-chat-matcher-0", False),
        (KGATEWAY, "a.b", "l-route-0-httproute-x-y-0-0-route-0-httproute-a.b-team-0-0-chat-matcher-0", False),
    ],
)
def test_route_patterns_match_the_guards_routes_only(objects, claim, name, ours):
    found = attached([*objects, route("team/a.b", TWO_RULES)], guard(targets=[claim]))
    assert any(re.fullmatch(pattern, name) for pattern in found.route_patterns) is ours


@pytest.mark.parametrize(
    ("backend", "anchors"),
    [("Service", ["router"]), ("InferencePool", ["ext_proc", "router", *["inferenceguard-marker"] * 2])],
)
def test_istio_goes_before_the_picker_and_onto_rules_by_name(backend, anchors):
    *placing, first, second = patches(attached([*ISTIO, route(rules=[rule("chat"), rule(backend=backend)])]))
    names = [one["match"]["listener"]["filterChain"]["filter"]["subFilter"]["name"] for one in placing]
    assert [name.removeprefix("envoy.filters.http.") for name in names] == anchors
    routes = [one["match"]["routeConfiguration"]["vhost"]["route"]["name"] for one in (first, second)]
    assert routes == ["chat", "team.llama.1"]


SELECTS_LLM = [{"kind": "HTTPRoute", "matchExpressions": [{"key": "app", "operator": "In", "values": ["llm"]}]}]
AS_FILTER = {"extensionRef": {"group": "gateway.kgateway.dev", "kind": "TrafficPolicy", "name": "p"}}
SMALL = {"perConnectionBufferLimitBytes": 32768}
REFUSED = {
    "no-route": (EG, "TargetNotFound", "HTTPRoute team/llama does not exist"),
    "route-in-another-namespace": ([*EG, route("other/llama")], "TargetNotFound", "does not exist"),
    "no-gateway": ([route()], "TargetNotFound", "Gateway edge/main"),
    "no-class": ([EG[1], route()], "TargetNotFound", "GatewayClass envoy-gateway"),
    "no-parent": ([*EG, route(parents=[])], "Invalid", "parentRefs"),
    "listener-set": ([*EG, route(parents=[{"kind": "ListenerSet", "name": "x"}])], "Invalid", "ListenerSet"),
    "other-controller": ([*gateway("nginx"), route()], "Invalid", "run by nginx"),
    "not-accepted": ([*ISTIO, route(accepted=False)], "Invalid", "has not accepted"),
    "no-status-yet": ([*ISTIO, route() | {"status": {}}], "Invalid", "has not accepted"),
    "older-guard": ([*ISTIO, route(), guard("team/z", created=EARLIER)], "Conflicted", "team/z is older"),
    "default-buffer": ([*gateway("envoy-gateway"), route()], "Invalid", "32 KiB.*connection.bufferLimit"),
    "default-window": ([*gateway("envoy-gateway"), client_policy(window=None), route()], "Invalid", "64 KiB"),
    "older-client-policy-wins": ([*EG, client_policy("64Ki", name="z", created=EARLIER), route()], "Invalid", "64 KiB"),
    "listener-policy-wins": ([*EG, client_policy("64Ki", section="http", name="z"), route()], "Invalid", "64 KiB"),
    "first-listener-on-the-port-sets-the-buffer": (
        [*gateway("envoy-gateway", listeners=TWO_LISTENERS), client_policy(section="second"), route(parents=ON_SECOND)],
        "Invalid",
        "32 KiB",
    ),
    "policy-on-the-route": (
        [*EG, route(), extension_policy("team/p", target("HTTPRoute", "llama"))],
        "Conflicted",
        "EnvoyExtensionPolicy team/p",
    ),
    "policy-on-a-rule": (
        [*EG, route(rules=TWO_RULES), extension_policy("team/p", targetRef=target("HTTPRoute", "llama", "admin"))],
        "Conflicted",
        "team/p",
    ),
    "policy-on-the-gateway": (
        [*EG, route(), extension_policy("edge/p", target("Gateway", "main"))],
        "Conflicted",
        "edge/p",
    ),
    "policy-by-selector": (
        [*EG, route(labels={"app": "llm"}), extension_policy("team/p", targetSelectors=SELECTS_LLM)],
        "Conflicted",
        "team/p",
    ),
    "istio-namesake": (
        [*ISTIO, route(rules=TWO_RULES), route("other/x", [rule("chat", matches=[{"queryParams": [{"name": "a"}]}])])],
        "Conflicted",
        "rule named chat",
    ),
    "kgateway-ext-proc": (
        [*KGATEWAY, route(), traffic_policy("edge/p", target("Gateway", "main"), extProc={"disable": {}})],
        "Conflicted",
        "TrafficPolicy edge/p",
    ),
    "kgateway-filter": (
        [*KGATEWAY, route(rules=[rule(filters=[AS_FILTER])]), traffic_policy("team/p", extProc={})],
        "Conflicted",
        "team/p",
    ),
    "kgateway-delegation": ([*KGATEWAY, route(rules=[rule(backend="HTTPRoute")])], "Invalid", "delegates"),
    "kgateway-buffer": ([*KGATEWAY, route(), listener_policy(default=SMALL)], "Invalid", "32 KiB.*ListenerPolicy"),
    "kgateway-port-buffer": (
        [*KGATEWAY, route(), listener_policy(perPort=[{"port": 80, "listener": SMALL}])],
        "Invalid",
        "32 KiB",
    ),
}


@pytest.mark.parametrize(("objects", "reason", "words"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_creates_nothing_and_says_why(objects, reason, words):
    found = attached(objects)
    assert (found.objects, found.route_patterns) == ((), ())
    ((accepted,),) = (entry["conditions"] for entry in found.ancestors)
    assert (accepted["type"], accepted["status"], accepted["reason"]) == ("Accepted", "False", reason)
    assert re.search(words, accepted["message"])
    assert [refusal.message for refusal in found.refusals] == [accepted["message"]]


LEFT_ALONE = {
    "younger-guard": [*EG, guard("team/a", created=LATER)],
    "guard-on-another-rule": [*EG, guard("team/a", ["llama#admin"], created=EARLIER)],
    "guard-in-another-namespace": [*EG, guard("other/a", created=EARLIER)],
    "policy-on-another-rule": [*EG, extension_policy("team/p", target("HTTPRoute", "llama", "admin"))],
    "policy-on-a-namesake": [*EG, extension_policy("other/p", target("HTTPRoute", "llama"))],
    "policy-on-another-listener": [*EG, extension_policy("edge/p", target("Gateway", "main", "second"))],
    "selector-that-misses": [*EG, extension_policy("team/p", targetSelectors=SELECTS_LLM)],
    "kgateway-policy-without-ext-proc": [*KGATEWAY, traffic_policy("team/p", target("HTTPRoute", "llama"), cors={})],
    "istio-namesake-that-the-gateway-refused": [*ISTIO, route("other/x", [rule("chat")], accepted=False)],
}


@pytest.mark.parametrize("objects", LEFT_ALONE.values(), ids=LEFT_ALONE)
def test_what_does_not_overlap_is_no_obstacle(objects):
    found = attached([*objects, route(rules=TWO_RULES)], guard(targets=["llama#chat"]))
    assert found.objects
    assert not found.refusals


def test_of_two_routes_that_kgateway_names_alike_only_the_older_can_be_guarded():
    objects = [*KGATEWAY, route("c/a-b", created=EARLIER), route("b-c/a"), guard("c/g", ["a-b"]), guard("b-c/g", ["a"])]
    assert not attached(objects, guard("c/g", ["a-b"])).refusals
    assert [one.reason for one in attached(objects, guard("b-c/g", ["a"])).refusals] == ["Conflicted"]


def test_on_istio_copying_a_generated_name_neither_detaches_nor_captures_a_route():
    objects = [*ISTIO, route(), route("other/x", [rule("team.llama.0")])]
    assert not attached(objects).refusals
    _, merge = patches(attached(objects, guard("other/g", ["x"])))
    assert "not_matcher" in str(merge), "it takes only the requests that the older route does not"


def test_one_bad_target_does_not_detach_the_others():
    found = attached([*EG, route()], guard(targets=["llama", "llama", "gone", "llama#gone"]))
    assert found.objects[-1]["spec"]["targetRefs"] == [target("HTTPRoute", "llama")]
    assert [one.reason for one in found.refusals] == ["TargetNotFound"] * 2
    assert conditions(found)["Accepted"]["status"] == "True"


def test_harm_on_one_gateway_rules_out_its_make_but_not_another():
    parents = [{"namespace": "edge", "name": name} for name in ("main", "small", "mesh")]
    found = attached([*EG, *gateway("envoy-gateway", "small"), *gateway("istio", "mesh"), route(parents=parents)])
    assert [one["kind"] for one in found.objects] == ["EnvoyFilter"]
    assert "Gateway edge/small" in conditions(found, "main")["Accepted"]["message"]


@pytest.mark.parametrize("flavour", CONTROLLERS)
def test_a_second_pass_sees_its_own_objects_and_changes_nothing_else(flavour):
    objects, foreign = [*ready(flavour), route()], {"ancestorRef": {"name": "x"}, "controllerName": "example.com/x"}
    first = attached(objects)
    resource = guard() | {"status": {"ancestors": [foreign, *first.ancestors]}}
    second = attached([*objects, *first.objects], resource, now=LATER)
    assert (second.objects, second.ancestors[0]) == (first.objects, foreign)
    assert conditions(first)["Programmed"]["reason"] == "Reconciling"
    assert {kind: (one["status"], one["lastTransitionTime"]) for kind, one in conditions(second).items()} == {
        "Accepted": ("True", NOW),
        "Programmed": ("True", LATER),
        "Limited": ("True", NOW),
    }
    assert re.search("cannot retry.*quarantine.*bundled gateway", conditions(second)["Limited"]["message"])


def test_a_gateways_refusal_of_our_policy_is_passed_on():
    grant, policy = attached([*EG, route()]).objects
    status = {"ancestors": [{"conditions": [{"type": "Accepted", "status": "False", "message": "no such Service"}]}]}
    programmed = conditions(attached([*EG, route(), grant, policy | {"status": status}]))["Programmed"]
    assert (programmed["status"], programmed["message"].endswith("no such Service")) == ("False", True)


BACKEND_TIMEOUT = extension_policy(
    "edge/p", target("Gateway", "main"), kind="BackendTrafficPolicy", timeout={"http": {"requestTimeout": "1h"}}
)


@pytest.mark.parametrize(
    ("objects", "words", "said"),
    [
        ([*EG, route(rules=[rule()])], "after 15 s", True),
        ([*KGATEWAY, route(rules=[rule()])], "after 15 s", True),
        ([*EG, route()], "after 15 s", False),
        ([*EG, route(rules=[rule()]), BACKEND_TIMEOUT], "after 15 s", False),
        ([*ISTIO, route(rules=[rule()])], "after 15 s", False),
        ([*KGATEWAY, route()], "over 1 MiB", True),
        ([*EG, route()], "MiB", False),
        ([*ISTIO, route(rules=[rule(backend="InferencePool")])], "endpoint picker", True),
    ],
)
def test_status_names_the_limits_of_this_setup(objects, words, said):
    assert (words in conditions(attached(objects))["Limited"]["message"]) is said


def test_long_names_stay_short_and_distinct():
    made = [attached([*ISTIO, route()], guard(f"team/{'x' * 250}{end}")).objects[0] for end in "ab"]
    assert len({one["metadata"]["name"] for one in made}) == 2
    assert len(made[0]["metadata"]["name"]) <= 63
