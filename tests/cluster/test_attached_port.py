"""Who may reach the processors' port, under the chart's RBAC. No network plugin runs: `reaches` reads the policies."""

import json

import pytest
import yaml

from inferenceguard_operator.attach import ProcessorService
from inferenceguard_operator.workloads.selectors import selects
from rigs import gateway_api as api
from rigs.apiserver import api_server
from rigs.engine import Engine, healthy
from rigs.gateway_crds import install_crds
from rigs.install import CHART, NAMESPACE, RELEASE, Operator, installed
from rigs.manifests import endpoint_slice, guard, pod, status_when
from rigs.processes import CommandFailed, wait_until
from rigs.team_gateway import KINDS, add_gateway, add_route

NAME = f"{RELEASE}-processor"
OWNER = "gateway.envoyproxy.io/owning-gateway"
ISTIO = {"gateway.networking.k8s.io/gateway-name": "istio"}
ENVOY_GATEWAY = {f"{OWNER}-name": "envoy-gateway", f"{OWNER}-namespace": "edge"}
ATTACH = "--set=attach.enabled=true"

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    with api_server() as cluster, installed(cluster, tmp_path_factory.mktemp("port"), ATTACH) as install:
        install_crds(cluster, KINDS)
        install.operators = [install.start_operator(Operator())]
        install.start_gateway(install.operators[0])
        cluster.apply(endpoint_slice(NAMESPACE, NAME, NAME, 9003, ["gateway"]))
        for namespace in ("edge", "team", "envoy-gateway-system"):
            install.create_namespace(namespace)
        with Engine(healthy) as engine:
            install.serve("team", "llama", engine)
            yield install


@pytest.fixture
def cluster(install):
    return install.cluster


def reaches(cluster, port, namespace, labels):
    def admits(rule):
        ports = (one["port"] <= port <= one.get("endPort", one["port"]) for one in rule["ports"])
        place = {"kubernetes.io/metadata.name": namespace}
        peers = [
            selects(one["namespaceSelector"], place) and selects(one["podSelector"], labels)
            for one in rule.get("from", ())
        ]
        return any(ports) and (not peers or any(peers))

    policies = cluster.get("networkpolicies", "-n", NAMESPACE)
    return not policies or any(admits(rule) for one in policies for rule in one["spec"].get("ingress", ()))


def attach_to(cluster, flavour):
    add_gateway(cluster, flavour)
    add_route(cluster, flavour, "team", flavour)
    spec = {"model": {"names": ["tides"]}, "health": {"canaries": []}, "targetRefs": [api.target("HTTPRoute", flavour)]}
    cluster.apply(guard("team", flavour, "llama", **spec))
    status_when(cluster, "team", flavour, Programmed="Programmed")


def test_with_nothing_attached_only_that_port_is_closed(cluster):
    wait_until(lambda: not reaches(cluster, 9003, "edge", ISTIO), "the port to close")
    assert all(reaches(cluster, port, "team", {}) for port in (8080, 9090, 9901, 10000, 29999))
    policy = cluster.get("networkpolicy", NAME, namespace=NAMESPACE)
    assert (
        policy["metadata"]["ownerReferences"][0]["uid"]
        == cluster.get("role", NAME, namespace=NAMESPACE)["metadata"]["uid"]
    )
    gateway = cluster.get("deployment", f"{RELEASE}-gateway", namespace=NAMESPACE)
    assert policy["spec"]["podSelector"] == gateway["spec"]["selector"]


def test_a_gateway_is_let_in_before_it_is_told_to_call(cluster):
    attach_to(cluster, "istio")
    (envoy_filter,), policy = cluster.get("envoyfilters", "-A"), cluster.get("networkpolicy", NAME, namespace=NAMESPACE)
    assert int(policy["metadata"]["resourceVersion"]) < int(envoy_filter["metadata"]["resourceVersion"])
    callers = [("edge", ISTIO), ("edge", {}), ("team", ISTIO)]
    assert [reaches(cluster, 9003, *one) for one in callers] == [True, False, False]


def test_envoy_gateways_pods_are_let_in_anywhere_until_they_are_seen_in_their_usual_place(cluster):
    attach_to(cluster, "envoy-gateway")
    assert [reaches(cluster, 9003, "custom", labels) for labels in (ENVOY_GATEWAY, {})] == [True, False]
    cluster.apply(pod("envoy-gateway-system", "proxy", ENVOY_GATEWAY))
    wait_until(lambda: not reaches(cluster, 9003, "custom", ENVOY_GATEWAY), "other namespaces to be shut out")
    assert reaches(cluster, 9003, "envoy-gateway-system", ENVOY_GATEWAY)


def test_ports_that_another_policy_has_closed_stay_closed(cluster):
    cluster.apply(api.thing("networking.k8s.io/v1", "NetworkPolicy", f"{NAMESPACE}/deny", {"podSelector": {}}, None))
    wait_until(lambda: not reaches(cluster, 8080, "team", {}), "our policy to stop opening it")
    assert reaches(cluster, 9003, "edge", ISTIO)
    cluster.kubectl("delete", "networkpolicy", "deny", "-n", NAMESPACE)
    wait_until(lambda: reaches(cluster, 8080, "team", {}), "it to be open again")


def test_a_gateway_on_the_hosts_network_is_not_shut_out(install, cluster):
    proxy = pod("edge", "proxy", ISTIO)
    cluster.apply(proxy | {"spec": proxy["spec"] | {"hostNetwork": True}})
    wait_until(lambda: not cluster.get("networkpolicies", "-n", NAMESPACE), "the policy to go")
    assert "forbidden" not in install.operators[0].program.output()


def test_the_operator_cannot_write_any_other_policy(cluster):
    account = f"--as=system:serviceaccount:{NAMESPACE}:{RELEASE}-operator"
    other = api.thing("networking.k8s.io/v1", "NetworkPolicy", f"{NAMESPACE}/other", {"podSelector": {}}, None)
    for verb in (["create"], ["apply", "--server-side"]):
        with pytest.raises(CommandFailed, match="is forbidden"):
            cluster.kubectl(*verb, account, "--validate=false", "-f", "-", input=json.dumps(other))


def rendered(cluster, *flags):
    text = cluster.helm("template", "other", CHART, "--kube-version=1.34.0", ATTACH, *flags)
    return [one for one in yaml.safe_load_all(text) if one]


@pytest.mark.parametrize(
    ("values", "closes", "chart_has_a_rule"),
    [
        ("networkPolicy.enabled=true", True, False),
        ("networkPolicy.enabled=true,networkPolicy.attachFrom[0].podSelector.matchLabels.a=b", False, True),
        ("attach.byHand=true", False, False),
        ("attach.tlsSecret=edge", False, False),
    ],
)
def test_what_the_values_say_of_the_port_stands(cluster, values, closes, chart_has_a_rule):
    objects = rendered(cluster, f"--set={values}")
    assert ("--close-attached-port" in json.dumps(objects)) is ("networkpolicies" in json.dumps(objects)) is closes
    assert ("9003" in json.dumps([one for one in objects if one["kind"] == "NetworkPolicy"])) is chart_has_a_rule


def test_where_there_is_kgateway_the_chart_lifts_its_limit_of_requests(cluster):
    assert "BackendConfigPolicy" not in {one["kind"] for one in rendered(cluster)}
    objects = rendered(cluster, "--api-versions=gateway.kgateway.dev/v1alpha1/BackendConfigPolicy")
    (policy,) = (one for one in objects if one["kind"] == "BackendConfigPolicy")
    processor = ProcessorService("other-processor", policy["metadata"]["namespace"], 9003)
    given = [*api.ready("kgateway"), api.route()]
    said = ["1,024" in str(api.attached([*given, *more], processor=processor).ancestors) for more in ([], [policy])]
    assert said == [True, False]
