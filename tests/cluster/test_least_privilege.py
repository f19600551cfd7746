"""A release whose namespaces are all named, through its life, in order. The operator has only the chart's own Roles."""

import asyncio
import json
from contextlib import ExitStack

import pytest

from inferenceguard_filters.processor.tasks import cancel_and_wait
from inferenceguard_operator.kube import namespace_watches, watch_loop
from inferenceguard_operator.kube.api import Api
from inferenceguard_operator.kube.cache import Cache
from inferenceguard_operator.settings import Settings
from rigs import gateway_api as api
from rigs import replicas
from rigs.apiserver import api_server
from rigs.engine import Engine
from rigs.fleet import Fleet
from rigs.gateway_crds import install_crds
from rigs.install import COMMAND, NAMESPACE, RELEASE, Operator, installed
from rigs.manifests import endpoint_slice, guard, service, status_when
from rigs.processes import CommandFailed, output_of, wait_until
from rigs.team_gateway import KINDS, add_gateway, add_route, made

OPERATOR = f"system:serviceaccount:{NAMESPACE}:{RELEASE}-operator"
VALUES = (
    "--set=allowedNamespaces={red,blue,not-made-yet},operator.allowRestart=true",
    "--set=attach.enabled=true,attach.gatewayNamespaces={edge}",
)

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    with api_server() as cluster:
        for namespace in ("red", "blue", "edge"):
            cluster.kubectl("create", "namespace", namespace)
            cluster.kubectl("create", "serviceaccount", "default", "--namespace", namespace)
        install_crds(cluster, KINDS)
        with installed(cluster, tmp_path_factory.mktemp("named"), *VALUES) as install:
            install.operators = [install.start_operator(Operator())]
            install.send_reviews_to(install.operators[0])
            install.start_gateway(install.operators[0])
            yield install


@pytest.fixture
def cluster(install):
    return install.cluster


def rights(cluster, namespace, user=OPERATOR):
    """What the API server says that the user may do there, as (verb, resource, name)."""
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectRulesReview",
        "spec": {"namespace": namespace},
    }
    answer = cluster.kubectl("create", "-f-", "-ojson", "--validate=false", f"--as={user}", input=json.dumps(review))
    return {
        (verb, resource, name)
        for rule in json.loads(answer)["status"]["resourceRules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [None])
    }


def test_outside_its_namespaces_the_operator_has_only_its_own_objects_nodes_and_gateway_classes(cluster):
    anyones = rights(cluster, "kube-system", f"system:serviceaccount:{NAMESPACE}:{RELEASE}-gateway")
    assert rights(cluster, "kube-system") - anyones == {
        ("get", "clusterroles", f"{RELEASE}-operator"),
        ("get", "clusterroles", f"{RELEASE}-attach"),
        ("get", "validatingwebhookconfigurations", RELEASE),
        ("patch", "validatingwebhookconfigurations", RELEASE),
        ("list", "nodes", None),
        ("watch", "nodes", None),
        ("list", "gatewayclasses", None),
        ("watch", "gatewayclasses", None),
    }
    on_the_edge = rights(cluster, "edge") - rights(cluster, "kube-system")
    assert {resource for verb, resource, _ in on_the_edge if verb not in ("list", "watch")} == {"envoyfilters"}
    assert not {"secrets", "pods", "services"} & {resource for _, resource, _ in on_the_edge}
    assert not {("create", "pods/eviction", None), ("patch", "services", None)} & rights(cluster, NAMESPACE)
    assert ("delete", "pods", None) not in rights(cluster, "red")
    assert "not-made-yet does not exist" in cluster.helm("get", "notes", RELEASE, "--namespace", NAMESPACE)


def test_guards_attach_and_detach_within_those_rights(install, cluster):
    processor, flavours = f"{RELEASE}-processor", ("envoy-gateway", "istio", "kgateway")
    cluster.apply(endpoint_slice(NAMESPACE, processor, processor, 9003, ["gateway"]))
    with Engine() as engine:
        install.serve("blue", "attached", engine)
        for flavour in flavours:
            add_gateway(cluster, flavour)
            add_route(cluster, flavour, "blue", flavour)
        targets = [api.target("HTTPRoute", flavour) for flavour in flavours]
        cluster.apply(guard("blue", "attached", targetRefs=targets, health={"canaries": []}))
        status_when(cluster, "blue", "attached", Accepted="Accepted", Programmed="Programmed")
    assert {one["metadata"]["namespace"] for one in made(cluster)} == {NAMESPACE, "blue", "edge"}
    as_operator = {"KUBECONFIG": str(cluster.kubeconfig_for(NAMESPACE, f"{RELEASE}-operator"))}
    output_of([*COMMAND, "detach", "--quiet-seconds=1"], env=cluster.environment() | as_operator, timeout=120)
    wait_until(lambda: not made(cluster), "every object to go")
    with pytest.raises(CommandFailed, match="allowedNamespaces"):
        cluster.apply(guard("edge", "llama"))


def test_a_restart_waits_until_its_budget_has_room_for_the_whole_group(install, cluster):
    """No controller runs, so the test says what the budget allows. Each group has four Pods, all ready."""

    def allow(count):
        status = {
            "observedGeneration": 1,
            "disruptionsAllowed": count,
            "currentHealthy": 8,
            "desiredHealthy": 8 - count,
        }
        change = json.dumps({"status": status | {"expectedPods": 8}})
        cluster.kubectl("patch", "pdb", "big", "-n", "red", "--subresource=status", "--type=merge", "-p", change)

    def ending():
        found = cluster.get("pods", namespace="red")
        return {
            one["metadata"]["name"]: one["metadata"]["finalizers"] for one in found if "finalizers" in one["metadata"]
        }

    selector = {"matchExpressions": [{"key": "leaderworkerset.sigs.k8s.io/name", "operator": "In", "values": ["big"]}]}
    head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "big", "namespace": "red"}}
    cluster.apply(head | {"spec": {"minAvailable": 5, "selector": selector}})
    allow(3)
    with ExitStack() as stack:
        fleet = Fleet(install, "red", stack)
        fleet.start(2, interval="300ms", action="Restart")
        fleet.ask_plainly()
        wait_until(lambda: cluster.get("endpointslice", "big-guarded", namespace="red"), "the guard's own Service")
        fleet.leaders[1].behaviour = replicas.null_content
        (event,) = wait_until(lambda: fleet.events("RestartBlocked"), "the Event")
        assert event == "The restart of big-1 has to wait. The PodDisruptionBudget big lets 3 of its 4 ready Pods go."
        assert (ending(), fleet.in_rotation()) == ({}, {0})
        allow(4)
        assert wait_until(ending, "the eviction") == {"big-1": ["foregroundDeletion"]}
        assert "big-1" in cluster.get("pdb", "big", namespace="red")["status"]["disruptedPods"]
        assert (len(fleet.events("RestartBlocked")), fleet.events("RestartFailed")) == (1, [])


def test_the_operator_was_refused_nothing_but_the_missing_namespace(install):
    refusals = [line for line in install.operators[0].program.output().splitlines() if "forbidden" in line]
    assert refusals
    assert [line for line in refusals if "not-made-yet" not in line] == []


async def test_a_namespace_that_takes_its_role_away_is_forgotten_and_troubles_no_other(cluster, monkeypatch):
    async def until_services_are(*expected):
        while {(space, name) for space, name, _ in store.index().items() if name == "seen"} != set(expected):
            await asyncio.sleep(0.05)

    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig_for(NAMESPACE, f"{RELEASE}-operator")))
    monkeypatch.setattr("inferenceguard_operator.kube.api._WATCH_SECONDS", 1)  # Rights are checked as a watch starts.
    monkeypatch.setattr(watch_loop, "_SHUT_OUT_SECONDS", 0.1)
    store, red, blue = Cache(Settings()).services, ("red", "seen"), ("blue", "seen")
    binding = cluster.get("rolebinding", f"{RELEASE}-guards", namespace="red")
    cluster.apply(service(*red))
    async with Api.connected() as client, asyncio.timeout(120):
        watches = namespace_watches.NamespaceWatches(client, [store], lambda *_: None, ("red", "blue"), NAMESPACE)
        tasks = await watches.start()
        await until_services_are(red)
        cluster.kubectl("delete", "rolebindings", "--all", "--namespace=red")
        cluster.apply(service(*blue))
        await until_services_are(blue)
        cluster.apply(binding | {"metadata": {"name": "again", "namespace": "red"}})
        await until_services_are(red, blue)
        cluster.kubectl("delete", "service", "seen", "--namespace=blue")
        await until_services_are(red)
        await cancel_and_wait(tasks)
