"""A group loses a worker, as a real API server tells it, and its leader goes on taking requests and answers none."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from inferenceguard_filters.processor.tasks import cancel_and_wait
from inferenceguard_operator.kube import node_watch
from inferenceguard_operator.kube.api import Api
from inferenceguard_operator.workloads.pods import read_pod
from inferenceguard_operator.workloads.presence import EngineState
from rigs import manifests, replicas, worker_pods
from rigs.apiserver import api_server
from rigs.client import ask, question
from rigs.engine import GOOD_TOKENS, chat_stream, chunk, stream_reply
from rigs.fleet import Fleet
from rigs.install import RELEASE, Operator, installed
from rigs.processes import wait_until

RESUMING = {"model": {"engine": "vLLM"}, "responses": {"resume": True}}
SENT_BEFORE_THE_LOSS = 3


def delete(fleet, pod):
    fleet.cluster.kubectl("delete", "pod", pod, "-n", fleet.space, "--wait=false")


def set_nodes(cluster, ready, *names):
    for name in names:
        cluster.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
    change = json.dumps({"status": {"conditions": [{"type": "Ready", "status": ready}]}})
    cluster.kubectl("patch", "nodes", *names, "--subresource=status", "-p", change)


def restart_as_the_controller_does(fleet):
    """A LeaderWorkerSet deletes the leader, which with no kubelet here stays until its grace period is over."""
    fleet.cluster.kubectl("delete", "pod", "big-0", "-n", fleet.space, "--wait=false", "--grace-period=30")
    fleet.set_pod_status("big-0-2", worker_pods.RESTARTED)


LOSSES = {
    "exits-with-status-0": lambda fleet: fleet.set_pod_status("big-0-2", worker_pods.EXITED),
    "restarts": lambda fleet: fleet.set_pod_status("big-0-2", worker_pods.RESTARTED),
    "is-deleted": lambda fleet: delete(fleet, "big-0-2"),
    "takes-its-leader-along": restart_as_the_controller_does,
    "loses-its-node": lambda fleet: fleet.set_pod_status("big-0-2", worker_pods.NODE_LOST),
    "loses-its-node-and-looks-ready": lambda fleet: fleet.cluster.kubectl("delete", "node", "gpu-02"),
}


@pytest.fixture
def fleet(install, team):
    with ExitStack() as stack:
        set_nodes(install.cluster, "True", "gpu-02")
        yield Fleet(install, team(), stack)
        install.cluster.kubectl("delete", "nodes", "--all")


def continuing(request):
    is_sequel = request.json.get("continue_final_message")
    return chat_stream(GOOD_TOKENS[SENT_BEFORE_THE_LOSS:]) if is_sequel else replicas.healthy(request)


def stuck_until(woken):
    """A stream gets under way first."""

    def behaviour(request):
        if request.json.get("stream") and not replicas.is_canary(request):
            return stream_reply([chunk({"content": one}) for one in GOOD_TOKENS[:SENT_BEFORE_THE_LOSS]], then="hang")
        woken.wait(120)
        return replicas.healthy(request)

    return behaviour


@pytest.mark.parametrize(
    "loss", [pytest.param(name, marks=[pytest.mark.thorough] * bool(number)) for number, name in enumerate(LOSSES)]
)
def test_no_caller_sees_an_error_when_a_worker(loss, fleet):
    fleet.start(2, RESUMING, canaries=[{"name": "answer"}])
    woken, lost = threading.Event(), fleet.leaders[0]
    lost.behaviour, fleet.leaders[1].behaviour = stuck_until(woken), continuing
    with ThreadPoolExecutor(4) as pool:
        asked = []
        for stream in (True, True, False, False):  # The groups are taken in turn.
            asked.append(pool.submit(ask, fleet.url, question(stream=stream), timeout=75))
            wait_until(lambda: sum(len(one.received) for one in fleet.leaders.values()) == len(asked), "the request")
        assert len(lost.received) == 2
        LOSSES[loss](fleet)
        answers = [one.result() for one in asked]  # Sooner than silence alone would bring them.
    assert [(seen.status, seen.cut, seen.error_event) for seen in answers] == [(200, False, None)] * 4
    assert all(seen.body.count(token.encode()) for seen in answers for token in GOOD_TOKENS)
    assert fleet.in_rotation() == {1}
    if loss == "takes-its-leader-along":
        return
    row = fleet.wait_for("Quarantined", "Healthy")["replicas"][0]
    assert (row["reason"], "pod big-0-2" in row["message"]) == ("PodLost", True)
    wait_until(lambda: fleet.events("PodLost"), "the Event")
    if loss == "restarts":
        woken.set()
        fleet.wait_for("Healthy", "Healthy")


@pytest.mark.thorough
def test_workers_that_are_not_ready_or_have_no_probe_are_no_loss(fleet):
    fleet.start(3)
    fleet.set_pod_status("big-0-1", worker_pods.NOT_READY)
    fleet.set_pod_status("big-1-1", worker_pods.RUNNING)
    fleet.set_pod_status("big-2-1", worker_pods.EXITED)  # Once this is seen, the others have been.
    fleet.wait_for("Healthy", "Healthy", "Quarantined")


@pytest.mark.thorough
def test_a_node_counts_as_lost_only_while_the_operator_can_see_that_it_is(tmp_path):
    """Every Pod looks Ready throughout, and all but two are on Nodes that have no object."""

    def notes():
        return " ".join(fleet.status().get("notes", ()))

    with api_server() as cluster, installed(cluster, tmp_path) as install, ExitStack() as stack:
        role = cluster.get("clusterrole", f"{RELEASE}-operator")
        role["metadata"] = {"name": role["metadata"]["name"]}
        cluster.apply(role | {"rules": [one for one in role["rules"] if one["resources"] != ["nodes"]]})
        set_nodes(cluster, "True", "gpu-01")
        set_nodes(cluster, "Unknown", "gpu-11")
        install.start_gateway(install.start_operator(Operator()))
        fleet = Fleet(install, install.create_namespace("models"), stack, size=2)
        fleet.start(3, canaries=[{"name": "answer"}])
        assert "cannot list Nodes" in notes()
        cluster.apply(role)
        row = fleet.wait_for("Healthy", "Quarantined", "Healthy")["replicas"][1]
        assert (row["reason"], "node of the pod big-1-1" in row["message"]) == ("PodLost", True)
        assert "Nodes" not in notes()
        set_nodes(cluster, "True", "gpu-11")
        cluster.kubectl("delete", "node", "gpu-01")
        fleet.wait_for("Quarantined", "Healthy", "Healthy")
        set_nodes(cluster, "True", "gpu-01")
        fleet.wait_for("Healthy", "Healthy", "Healthy")


@pytest.mark.thorough
async def test_a_watch_that_loses_its_right_calls_no_node_lost(cluster, monkeypatch):
    async def until(lost, has_problem):
        while ((nodes := watch.state_of(["up", "down", "gone"])).lost, bool(nodes.problem)) != (lost, has_problem):
            await asyncio.sleep(0.05)

    grant = ("create", "clusterrolebinding", "nodes", "--clusterrole=nodes", "--serviceaccount=default:nodes")
    cluster.kubectl("create", "serviceaccount", "nodes")
    cluster.kubectl("create", "clusterrole", "nodes", "--resource=nodes", "--verb=list,watch")
    cluster.kubectl(*grant)
    set_nodes(cluster, "True", "up", "gone")
    set_nodes(cluster, "False", "down")
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig_for("default", "nodes")))
    monkeypatch.setattr("inferenceguard_operator.kube.api._WATCH_SECONDS", 1)  # Rights are checked as a watch starts.
    monkeypatch.setattr(node_watch, "_PAGE_SIZE", 2)
    async with Api.connected() as client, asyncio.timeout(120):
        task = asyncio.create_task((watch := node_watch.NodeWatch(client, "default", lambda: None)).run())
        await until({"down"}, False)
        cluster.kubectl("delete", "clusterrolebinding", "nodes")
        await until(set(), True)
        cluster.kubectl("delete", "node", "gone")
        cluster.kubectl(*grant)
        await until({"down", "gone"}, False)
        await cancel_and_wait([task])
    cluster.kubectl("delete", "nodes", "--all")


@pytest.mark.thorough
def test_the_real_node_controller_marks_the_pods_of_a_silent_node_as_we_expect():
    def state():
        return read_pod(cluster.get("pod", "worker", namespace="default")).presence.state

    with api_server(controller_manager=True) as cluster:
        node, pod = (
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "gpu"}},
            manifests.pod("default", "worker"),
        )
        pod["spec"]["nodeName"] = "gpu"
        cluster.apply(node | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, pod)
        cluster.kubectl(
            "patch", "pod/worker", "--subresource=status", "-p", json.dumps({"status": worker_pods.RUNNING})
        )
        assert state() is EngineState.RUNNING
        wait_until(lambda: time.sleep(2) or state() is EngineState.NODE_LOST, "the node's grace period to end", 150)
