"""`backend.inferencePool`, through one release's life, in order. The cluster starts without the InferencePool CRD."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from inferenceguard_operator.attach import ProcessorService
from inferenceguard_operator.workloads.pods import GATE
from rigs import gateway_api as api
from rigs import manifests, replicas
from rigs.apiserver import api_server
from rigs.client import ask, question
from rigs.engine import GOOD_TOKENS, chat_stream
from rigs.foreign_envoy import foreign_gateway, serving
from rigs.gateway_crds import install_crds
from rigs.install import NAMESPACE, RELEASE, Operator, installed
from rigs.manifests import condition, endpoint_slice, guard, status_when
from rigs.picker import Choice, Picker
from rigs.pools import install_pools, pool, pool_guard, start_pod
from rigs.processes import CommandFailed, free_port, wait_until
from rigs.team_gateway import KINDS, add_gateway, add_route

VALUES = "--set=attach.enabled=true,operator.allowReadinessGate=true"
HEALTH = {"interval": "1s", "successThreshold": 1}

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with ExitStack() as stack:
        cluster = stack.enter_context(api_server())
        install = stack.enter_context(installed(cluster, tmp_path_factory.mktemp("pools"), VALUES))
        install.operators = [install.start_operator(Operator())]
        install.start_gateway(install.operators[0])
        space, port, picker = install.create_namespace("team"), free_port(), stack.enter_context(Picker())
        engines = [stack.enter_context(replicas.Replica(address=(f"127.0.0.{n}", port))) for n in (2, 3, 4)]
        for number, engine in enumerate(engines[:2]):
            start_pod(cluster, manifests.pod(space, f"llama-{number}", {"app": "llama"}), engine.server_address[0])
        yield SimpleNamespace(**locals())
        assert "forbidden" not in install.operators[0].program.output(), "the chart's RBAC is missing a right"


def message(status):
    return " ".join([condition(status, "Accepted")["message"], *status.get("notes", ())])


def offered(stage):
    """To the picker, for one more request. None if it was not asked."""
    stage.picker.asked.clear()
    ask(stage.install.url, question())
    return stage.picker.asked and sorted(stage.picker.asked[0].offered)


def test_a_backend_is_a_service_or_a_pool(stage):
    for backend in ({}, {"service": {"name": "a", "port": 80}, "inferencePool": {"name": "a"}}):
        with pytest.raises(CommandFailed, match="give one of service and inferencePool"):
            stage.cluster.apply(guard("team", "wrong") | {"spec": {"backend": backend}})


def test_the_crd_the_pool_and_its_picker_may_each_come_after_the_guard(stage):
    cluster = stage.cluster

    def until_it_says(words):
        wait_until(lambda: words in message(status_when(cluster, "team", "llama")), words)

    cluster.apply(pool_guard("team", "llama", health=HEALTH))
    until_it_says("the cluster has no CRD for inference.networking.k8s.io/v1")
    install_pools(cluster)
    until_it_says("There is no InferencePool llama in team. Create it.")
    cluster.apply(pool("team", "llama", [stage.port], "epp", failureMode="FailClose"))
    until_it_says("There is no Service epp in team.")
    wait_until(lambda: ask(stage.install.url, question()).code == "guard_unavailable", "the pool to fail closed")
    cluster.apply(manifests.service("team", "epp", ports=[{"port": 9002}]))
    until_it_says("The endpoint picker has no ready Pod, so requests get a 503.")
    cluster.apply(pool("team", "llama", [stage.port], "epp", failureMode="FailOpen"))
    wait_until(lambda: ask(stage.install.url, question()).status == 200, "the pool to fail open")

    start_pod(cluster, manifests.pod("team", "epp", args=["--pool-name=llama", "--secure-serving=false"]))
    cluster.apply(endpoint_slice("team", "epp", "epp", stage.picker.port, ["epp"]))
    stage.picker.play(Choice([stage.engines[1]]))
    assert wait_until(lambda: offered(stage), "the picker") == [one.address for one in stage.engines[:2]]
    assert stage.picker.asked[0].served == stage.engines[1].address
    status = status_when(cluster, "team", "llama", Accepted="Accepted", Healthy="ReplicasHealthy")
    assert (status["address"], status["readyReplicas"]) == ("http://llama-guarded.team.svc:8000", 2)


def test_the_gate_holds_a_pools_bad_pod_and_the_picker_is_not_offered_it(stage):
    cluster, new = stage.cluster, stage.engines[2]

    def gate():
        return condition(cluster.get("pod", "llama-2", namespace="team")["status"], GATE)

    pod = manifests.pod("team", "llama-2", {"app": "llama"})
    pod["spec"]["readinessGates"] = [{"conditionType": GATE}]
    new.behaviour = replicas.null_content
    start_pod(cluster, pod, new.server_address[0], ["ContainersReady"])
    wait_until(lambda: gate().get("reason") == "Held", "the Pod to be held")
    assert new.address not in offered(stage)
    new.behaviour = replicas.healthy
    wait_until(lambda: gate().get("reason") == "Admitted", "the Pod to be admitted")
    start_pod(cluster, pod, new.server_address[0])
    wait_until(lambda: new.address in offered(stage), "the Pod to be offered")


def test_a_guard_that_leaves_its_pool_for_a_service_cuts_no_answer(stage):
    cluster, begun, left = stage.cluster, threading.Event(), threading.Event()
    slow = chat_stream([*GOOD_TOKENS, lambda: left.wait(60), *GOOD_TOKENS])
    stage.engines[1].play(slow)
    with ThreadPoolExecutor(1) as caller:
        seen = caller.submit(ask, stage.install.url, question(stream=True), on_piece=lambda _: begun.set())
        assert begun.wait(60)
        stage.engines[1].play(replicas.healthy)
        cluster.apply(manifests.service("team", "llama", selector={"app": "llama"}))
        cluster.apply(endpoint_slice("team", "llama", "llama", stage.port, ["llama-0", "llama-1", "llama-2"]))
        cluster.kubectl("delete", "inferencepool", "llama", "-n", "team")
        change = '[{"op": "replace", "path": "/spec/backend", "value": {"service": {"name": "llama", "port": 8000}}}]'
        cluster.kubectl("patch", "ig", "llama", "-n", "team", "--type=json", "-p", change)
        status_when(cluster, "team", "llama", Accepted="Accepted", Programmed="Programmed")
        assert (ask(stage.install.url, question()).status, offered(stage)) == (200, [])
        left.set()
        assert seen.result().body == slow.body
    cluster.kubectl("delete", "ig", "llama", "-n", "team")


def test_a_guard_on_a_pool_attaches_to_the_gateway_that_routes_to_it(stage):
    cluster, processor = stage.cluster, ProcessorService(f"{RELEASE}-processor", NAMESPACE, 9003)
    install_crds(cluster, KINDS)
    cluster.apply(endpoint_slice(NAMESPACE, processor.name, processor.name, processor.port, ["gateway"]))
    stage.install.create_namespace("edge")
    add_gateway(cluster, "istio")
    add_route(cluster, "istio", "team", "llama", [api.rule(backend="InferencePool")])
    attached = pool_guard("team", "llama", targetRefs=[api.target("HTTPRoute", "llama")], health={"canaries": []})
    cluster.apply(pool("team", "llama", [stage.port], "epp"), attached)
    status = status_when(cluster, "team", "llama", Accepted="Accepted", Programmed="Programmed")
    assert status["readyReplicas"] == 3
    stage.engines[0].behaviour = replicas.null_content
    at = f"127.0.0.1:{stage.install.ports['attached']}"
    with serving(foreign_gateway("istio", at, [stage.engines[0].address], "team/llama")) as url:
        assert ask(url, question(stream=True)).code == "empty_response"


def test_the_guard_of_the_kserve_example_finds_the_pool_that_kserve_makes(stage):
    example, service = yaml.safe_load_all((Path(__file__).parents[2] / "examples/kserve.yaml").read_text())
    example["metadata"]["namespace"] = "team"
    made = pool("team", f"{service['metadata']['name']}-inference-pool", [stage.port], "epp", failureMode="FailOpen")
    made["spec"]["selector"]["matchLabels"] = {"app": "llama"}
    stage.cluster.apply(made, example)
    status = status_when(stage.cluster, "team", "qwen-kserve", Accepted="Accepted")
    assert status["address"] == "http://qwen-kserve-guarded.team.svc:8000"
