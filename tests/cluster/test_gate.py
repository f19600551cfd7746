"""The readiness gate, before a real API server. The test plays the kubelet and the EndpointSlice controller."""

import json
from contextlib import ExitStack

import pytest

from inferenceguard_operator.workloads.pods import ACCEPT
from rigs import manifests, replicas
from rigs.gated_workload import Workload
from rigs.manifests import guard, status_when
from rigs.processes import wait_until
from rigs.prometheus import rendered
from rigs.slow_webhook import holding_new_services

pytestmark = pytest.mark.thorough


@pytest.fixture
def workload(cluster, team):
    with ExitStack() as stack:
        workload = Workload(cluster, team(), stack)
        cluster.apply(guard(workload.space, "llama", health={"interval": "1s", "successThreshold": 1}))
        for name in ("a1", "a2"):
            workload.start(name)
            assert workload.gate(name, "Admitted")[0] == "True"
        wait_until(lambda: "unstreamed" in status_when(cluster, workload.space, "llama")["health"]["proven"], "passes")
        yield workload
        cluster.kubectl("delete", "pods", "--all", "-n", workload.space, "--wait=false")


def test_a_new_model_id_is_asked_by_its_name_held_and_then_accepted(workload, cluster):
    def revisions():
        return status_when(cluster, workload.space, "llama")["health"]["revisions"]

    workload.start("b1", model="second", edit=lambda pod: pod["metadata"].update(annotations={ACCEPT: "renamed"}))
    assert workload.gate("b1", "Admitted")[0] == "True"
    wait_until(lambda: any("answer" in one["expected"] for one in revisions() if one["name"] == "b"), "b1 to pass")
    workload.start("c1", replicas.garbage, model="second")
    held = ("False", "It does not pass the canary answer (an answer about something else).")
    wait_until(lambda: workload.gate("c1", "Held") == held, "the failed canary to be named")
    status = status_when(cluster, workload.space, "llama", Healthy="ReplicasHeld")
    assert (status["replicas"][-1]["state"], workload.engines["c1"].received) == ("Held", [])

    (event,) = wait_until(lambda: workload.events("Held"), "the Event")
    cluster.kubectl(*event.partition("kubectl ")[2].split())
    assert workload.gate("c1", "Admitted")[0] == "True"
    status_when(cluster, workload.space, "llama", Healthy="ReplicasHealthy")


def test_a_convicted_pod_is_unready_until_it_is_mended_observed_or_unguarded(workload, cluster):
    def convict():
        workload.engines["a2"].behaviour = replicas.null_content
        assert workload.gate("a2", "Quarantined")[0] == "False"

    convict()
    workload.engines["a2"].behaviour = replicas.healthy
    assert workload.gate("a2", "Admitted")[0] == "True"
    convict()
    workload.start("b1", replicas.null_content)
    workload.gate("b1", "Held")

    cluster.apply(guard(workload.space, "llama", mode="Observe"))
    assert [workload.gate(name, "Observed")[0] for name in ("a2", "b1")] == ["True", "True"]
    cluster.apply(guard(workload.space, "llama"))
    workload.gate("a2", "Quarantined")
    cluster.kubectl("delete", "ig", "llama", "-n", workload.space)
    assert [workload.gate(name, "NoGuard")[0] for name in ("a1", "a2", "b1")] == ["True"] * 3
    (line,) = workload.check()
    assert "No guard covers these Pods" in line


@pytest.mark.parametrize("upheaval", ["recreated", "port-changes"])
def test_a_service_that_is_away_for_a_while_leaves_gates_and_convictions_alone(workload, cluster, upheaval):
    space, selector = workload.space, {"app": "llama"}
    workload.engines["a2"].behaviour = replicas.null_content
    workload.gate("a2", "Quarantined")
    workload.start("b1", replicas.garbage)
    workload.gate("b1", "Held")
    convicted = status_when(cluster, space, "llama", Healthy="ReplicasHeld")["health"]["groups"][0]

    port = 8000 if upheaval == "recreated" else 80
    cluster.kubectl("delete", "service", "llama", "-n", space)
    if upheaval == "port-changes":
        cluster.apply(manifests.service(space, "llama", selector=selector, ports=[{"port": port}]))
    assert convicted in status_when(cluster, space, "llama", Accepted="TargetNotFound")["health"]["groups"]
    workload.start("b2", replicas.garbage)
    workload.gate("b2", "Verifying")
    cluster.apply(manifests.service(space, "llama", selector=selector, ports=[{"port": port}]))
    cluster.kubectl(
        "patch",
        "ig/llama",
        "-n",
        space,
        "--type=merge",
        "-p",
        json.dumps({"spec": {"backend": {"service": {"port": port}}}}),
    )

    assert [workload.gate(name, "Held")[0] for name in ("b1", "b2")] == ["False", "False"]
    assert (workload.gate("a2", "Quarantined")[0], workload.events("Released")) == ("False", [])


@pytest.mark.parametrize("nodes", ["2", "$(FROM_A_CONFIG_MAP)"])
def test_a_bad_stateful_group_is_held_and_stays_so_when_it_loses_a_pod(workload, cluster, nodes):
    def join(pod):
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "big", "uid": "big", "controller": True}
        pod["metadata"]["ownerReferences"] = [owner]
        pod["spec"]["containers"][0]["args"] = ["--nnodes", nodes]

    for name in ("big-1", "big-0"):
        workload.start(name, replicas.garbage, edit=join)
    workload.gate("big-0", "Held")
    cluster.kubectl("delete", "pod", "big-1", "-n", workload.space)
    workload.start("a3")  # Once it is through, the operator has seen the deletion too.
    workload.gate("a3", "Admitted")
    assert workload.gate("big-0", "Held")[0] == "False"


def test_a_slow_write_delays_no_gate(workload, cluster, tmp_path):
    def is_held_up():
        cluster.kubectl("delete", "service", "llama-guarded", "-n", workload.space, "--ignore-not-found")
        return webhook.begun.wait(1)

    with holding_new_services(cluster, workload.space, tmp_path) as webhook:
        wait_until(is_held_up, "the operator to make the guard's Service again")
        workload.start("a3")
        assert workload.gate("a3", "Admitted")[0] == "True"
        assert not webhook.given_up.is_set()


def test_check_fails_when_every_replica_fails(workload, cluster):
    for engine in workload.engines.values():
        engine.behaviour = replicas.null_content
    status_when(cluster, workload.space, "llama", Healthy="AllReplicasFail")
    assert any(line.startswith("FAIL") and "AllReplicasFail" in line for line in workload.check())
    assert [workload.gate(name, "Admitted")[0] for name in ("a1", "a2")] == ["True", "True"]


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ("gateway.replicas=0", []),
        ("operator.allowReadinessGate=true", ["--allow-readiness-gate"]),
        ("operator.allowReadinessGate=true,gateway.replicas=0", ["--allow-readiness-gate", "--no-gateway"]),
    ],
)
def test_the_chart_gives_the_right_only_when_asked(values, flags):
    text = json.dumps(rendered(f"--set={values}"))
    assert [flag for flag in ("--allow-readiness-gate", "--no-gateway") if f'"{flag}"' in text] == flags
    assert ('"pods/status"' in text) == bool(flags)
