"""Prefill and decode Pods, and a port for each rank, before a real API server and Envoy."""

from contextlib import ExitStack

import pytest

from rigs import manifests, replicas
from rigs.client import ask, question
from rigs.gated_workload import Workload
from rigs.manifests import guard, status_when
from rigs.pools import start_pod
from rigs.processes import wait_until
from rigs.topologies import PREFILLER

HEALTH = {"interval": "1s", "successThreshold": 1, "canaries": [{"name": "answer"}]}


def of_kserve(role):
    """As its controller labels them. Its Service selects both roles."""
    component = "llminferenceservice-workload" + "-prefill" * (role == "prefill")
    shared = {"app.kubernetes.io/part-of": "llminferenceservice", "kserve.io/component": "workload"}
    return shared | {"app.kubernetes.io/component": component, "llm-d.ai/role": role}


def of_a_disaggregated_set(role):
    return {"disaggregatedset.x-k8s.io/role": role}


def serving(cluster, space):
    """The guard's URL, once it answers."""
    url = f"http://127.0.0.1:{status_when(cluster, space, 'llama', Programmed='Programmed')['gatewayPort']}"
    wait_until(lambda: ask(url, question()).status == 200, "the first answer")
    return url


def rows(cluster, space):
    return {row["group"]: (row.get("role"), row["state"]) for row in status_when(cluster, space, "llama")["replicas"]}


@pytest.mark.parametrize("labels", [of_kserve, pytest.param(of_a_disaggregated_set, marks=pytest.mark.thorough)])
def test_callers_go_only_to_the_decode_pod_and_the_gate_never_removes_it(cluster, team, labels):
    with ExitStack() as stack:
        workload = Workload(cluster, space := team(), stack)
        cluster.apply(guard(space, "llama", health=HEALTH))
        for name, role in (("d1", "decode"), ("p1", "prefill"), ("p2", "prefill")):
            workload.start(
                name, model="demo", edit=lambda pod, role=role: pod["metadata"]["labels"].update(labels(role))
            )
            workload.gate(name, "Admitted")
        decode, *prefill = workload.engines.values()
        sound = {"d1": (None, "Healthy"), "p1": ("prefill", "Healthy"), "p2": ("prefill", "Healthy")}
        wait_until(lambda: rows(cluster, space) == sound, "the roles")
        url = serving(cluster, space)
        assert {ask(url, question()).status for _ in range(6)} == {200}
        assert [one.received for one in prefill] == [[], []]
        assert {one.headers.get(PREFILLER) for one in decode.canaries} == {None, *(one.address for one in prefill)}

        # Were the prefill Pods its peers, their passes would convict it.
        decode.behaviour = replicas.null_content
        status_when(cluster, space, "llama", Healthy="AllReplicasFail")
        assert rows(cluster, space) == sound | {"d1": (None, "Failing")}
        assert workload.gate("d1", "Admitted")[0] == "True"
        cluster.kubectl("delete", "pods", "--all", "-n", space, "--wait=false")


def neighbours(stack):
    """Two replicas on consecutive ports."""
    while True:
        first = stack.enter_context(replicas.Replica())
        try:
            return first, stack.enter_context(replicas.Replica(address=("127.0.0.1", first.server_port + 1)))
        except OSError:
            continue


def test_each_ranks_port_gets_traffic_and_canaries_and_a_bad_one_loses_only_its_own(cluster, team):
    with ExitStack() as stack:
        space, ranks = team(), neighbours(stack)
        flags = ["--data-parallel-size=2", "--data-parallel-size-local=2", "--data-parallel-multi-port-external-lb"]
        command = ["vllm", "serve", "demo", f"--port={ranks[0].server_port}", *flags]
        start_pod(cluster, manifests.pod(space, "wide", {"app": "llama"}, command=command))
        cluster.apply(
            manifests.service(space, "llama", selector={"app": "llama"}),
            manifests.endpoint_slice(space, "llama", "llama", ranks[0].server_port, ["wide"]),
            guard(space, "llama", health=HEALTH),
        )
        url = serving(cluster, space)
        wait_until(lambda: ask(url, question()) and all(one.received and one.canaries for one in ranks), "both ports")

        def is_passed_over():
            before = len(ranks[1].received)
            assert {ask(url, question()).status for _ in range(6)} == {200}
            return len(ranks[1].received) == before

        ranks[1].behaviour = replicas.null_content
        states = {"wide/rank-0": (None, "Healthy"), "wide/rank-1": (None, "Quarantined")}
        wait_until(lambda: rows(cluster, space) == states, "the quarantine")
        wait_until(is_passed_over, "Envoy to drop its port")
