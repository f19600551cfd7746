"""What other routes, policies and renamed controllers on a Gateway mean for a guard."""

import pytest

from inferenceguard_filters.contract import wire
from inferenceguard_operator.attach import network_policy
from inferenceguard_operator.attach.network_policy import Callers
from inferenceguard_operator.settings import Settings
from rigs.gateway_api import attached, client_policy, gateway, guard, on_host, ready, route, rule, target, thing

EARLIER = "2025-01-01T00:00:00Z"


def by_model(model, name=None, path="/"):
    return rule(name, path, headers={"X-Gateway-Model-Name": model})


def kserve(name, namespace="team"):
    """KServe gives every model these rule names."""
    own, model = f"/{namespace}/{name}", f"publishers/{namespace}/models/{name}"
    rules = [rule("v1-chat", f"{own}/v1/chat/completions"), by_model(model, "v1-model-routing", "/v1/chat/completions")]
    return route(f"{namespace}/{name}", [*rules, rule("catch-all", own), by_model(model, "catch-all-model-routing")])


OURS = route(rules=[by_model("a", "model"), rule("rest")])
LAYOUTS = {
    "only-the-model-rule": ([OURS], "llama#model", "Invalid", True),
    "with-its-own-catch-all": ([OURS], "llama", None, True),
    "an-older-catch-all-comes-first": ([OURS, route("other/x", created=EARLIER)], "llama", "Invalid", True),
    "a-longer-path-that-keeps-its-requests": ([OURS, route("other/x", [rule(path="/x")])], "llama", None, True),
    "anothers-model-under-our-catch-all": ([route(), route("other/x", [by_model("b")])], "llama", "Conflicted", False),
    "anothers-model-behind-its-own-catch-all": (
        [route(), route("other/x", [by_model("b", path="/x"), rule(path="/x")])],
        "llama",
        None,
        True,
    ),
    "anothers-catch-all-that-ours-comes-before": (
        [route(created=EARLIER), route("other/x", [by_model("b"), rule()])],
        "llama",
        "Conflicted",
        False,
    ),
    "our-untargeted-model-rule": ([OURS], "llama#rest", "Conflicted", False),
    "anothers-model-on-another-host": (
        [on_host("a.test", route()), on_host("b.test", route("other/x", [by_model("b")]))],
        "llama",
        None,
        True,
    ),
    "a-header-that-callers-send": ([route(rules=[rule(headers={"x-team": "a"})])], "llama", None, True),
    "kserve-whole": ([kserve("llama"), kserve("other")], "llama", "Invalid", True),
    "kserve-by-path": ([kserve("llama"), kserve("other")], "llama#v1-chat", None, True),
}


@pytest.mark.parametrize("flavour", ["envoy-gateway", "kgateway"])
@pytest.mark.parametrize(("routes", "target", "reason", "stays"), LAYOUTS.values(), ids=LAYOUTS)
def test_routing_by_model_is_refused_where_the_first_match_would_mislead(flavour, routes, target, reason, stays):
    found = attached([*ready(flavour), *routes], guard(targets=[target]))
    assert ([one.reason for one in found.refusals], bool(found.objects)) == ([reason] if reason else [], stays)
    assert all("routes by the body's model (x-gateway-model-name)" in one.message for one in found.refusals)
    assert found.ancestors[0]["conditions"][0]["status"] == str(not reason)


def test_on_istio_more_kserve_models_neither_detach_the_guard_nor_rewrite_its_filter():
    two = attached([*ready("istio"), kserve("llama"), kserve("llama-2")])
    three = attached([*ready("istio"), kserve("llama"), kserve("llama-2"), kserve("llama", "other")])
    assert (two.refusals, three.refusals, len(two.objects), three.objects) == ((), (), 1, two.objects)


@pytest.mark.parametrize(
    ("about", "status", "attaches"), [("main", "False", False), ("main", "True", True), ("x", "False", True)]
)
def test_a_rejected_client_traffic_policy_raises_no_buffer(about, status, attaches):
    conditions = [{"type": "Accepted", "status": status, "message": "multiple http listeners"}]
    policy = client_policy() | {"status": {"ancestors": [{"ancestorRef": {"name": about}, "conditions": conditions}]}}
    found = attached([*gateway("envoy-gateway"), policy, route()])
    assert bool(found.objects) is attaches
    assert attaches or "edge/buffers, which the gateway has rejected: multiple http" in found.refusals[0].message


@pytest.mark.parametrize(("reason", "programmed"), [("Overridden", "Rejected"), ("Pending", "Programmed")])
def test_a_policy_that_kgateway_has_overridden_is_not_programmed(reason, programmed):
    theirs = [*ready("kgateway"), route()]
    *others, policy = attached(theirs).objects
    conditions = [{"type": "Accepted", "status": "True"}, {"type": "Attached", "status": "False", "reason": reason}]
    found = attached([*theirs, *others, policy | {"status": {"ancestors": [{"conditions": conditions}]}}])
    assert found.ancestors[0]["conditions"][1]["reason"] == programmed


FILTER = "envoy.filters.http."


@pytest.mark.parametrize(
    ("place", "too_late"),
    [
        ({}, "SecurityPolicy edge/p or BackendTrafficPolicy team/p"),
        ({"after": f"{FILTER}rbac"}, "BackendTrafficPolicy team/p"),
        ({"after": f"{FILTER}ratelimit"}, "SecurityPolicy edge/p or BackendTrafficPolicy team/p"),  # There is none.
        ({"after": f"{FILTER}local_ratelimit"}, None),
    ],
)
def test_the_policies_that_deny_a_request_only_after_the_guard_are_named(place, too_late):
    def envoy_gateways(kind, key, **spec):
        return thing("gateway.envoyproxy.io/v1alpha1", kind, key, spec)

    gateway_class, main = gateway("envoy-gateway")
    main["spec"]["infrastructure"] = {"parametersRef": {"name": "p"}}
    rules, limit = {"defaultAction": "Deny"}, {"local": {"rules": [{}]}}
    theirs = [
        envoy_gateways("SecurityPolicy", "edge/p", targetRefs=[target("Gateway", "main")], authorization=rules),
        envoy_gateways("BackendTrafficPolicy", "team/p", targetRefs=[target("HTTPRoute", "llama")], rateLimit=limit),
        envoy_gateways("EnvoyProxy", "edge/p", filterOrder=[{"name": f"{FILTER}ext_proc"} | place]),
    ]
    said = attached([gateway_class, main, client_policy(), route(), *theirs]).ancestors[0]["conditions"][-1]["message"]
    assert f"before {too_late} can deny it" in said if too_late else "deny" not in said
    assert (f"after: {FILTER}local_ratelimit}}]" in said) == bool(too_late)


def test_envoy_gateway_waits_longer_than_a_request_waits_for_its_turn():
    (settings,) = attached([*ready("envoy-gateway"), route()]).objects[-1]["spec"]["extProc"]
    assert int(settings["messageTimeout"].removesuffix("s")) > wire.MAX_WAIT_SECONDS


@pytest.mark.parametrize(
    ("spec", "labels", "kind"),
    [
        ({"controllerName": "openshift.io/gateway-controller/v1"}, {}, "EnvoyFilter"),
        ({"parametersRef": {"group": "gateway.envoyproxy.io"}}, {}, "EnvoyExtensionPolicy"),
        ({"parametersRef": {"group": "gateway.kgateway.dev"}}, {}, "TrafficPolicy"),
        ({}, {"inferenceguard.io/implementation": "istio"}, "EnvoyFilter"),
    ],
)
def test_a_renamed_controller_is_known_by_its_class(spec, labels, kind):
    gateway_class, main = gateway("example.com/renamed")
    gateway_class["metadata"]["name"] = main["spec"]["gatewayClassName"] = "renamed"
    gateway_class["metadata"].pop("namespace")
    objects = [gateway_class, main, client_policy(), route()]
    assert "label GatewayClass renamed with inferenceguard.io/implementation" in attached(objects).refusals[0].message
    gateway_class["spec"] |= spec
    gateway_class["metadata"]["labels"] = labels
    assert attached(objects).objects[-1]["kind"] == kind


def policy_for(*flavours, policies=None, are_all_known=True):
    known = frozenset(pods for flavour in flavours for pods in attached([*ready(flavour), route()]).callers)
    return network_policy.spec(Settings(), {"app": "ours"}, Callers(known, are_all_known), [], policies or {})


def test_while_a_listing_fails_a_gateway_can_be_let_in_but_none_is_shut_out():
    before = {"inferenceguard-processor": policy_for("istio")}
    assert policy_for("envoy-gateway", policies=before) == policy_for("envoy-gateway")
    peers = policy_for("envoy-gateway", policies=before, are_all_known=False)["ingress"][0]["from"]
    assert peers == policy_for("envoy-gateway")["ingress"][0]["from"] + policy_for("istio")["ingress"][0]["from"]
    assert policy_for("istio", are_all_known=False) is None
    charts = {"inferenceguard-gateway": {"podSelector": {}, "policyTypes": ["Ingress"]}}
    assert policy_for(policies=charts, are_all_known=False)["ingress"] == [
        {"ports": [{"protocol": "TCP", "port": 9003}]}
    ]
