"""A Deployment's rollout that passes every canary and fails 2% of live requests, under the real controllers."""

import json

import pytest

from inferenceguard_operator.workloads.pods import GATE
from rigs.install import CHART, NAMESPACE, RELEASE
from rigs.live_traffic import ask_many
from rigs.manifests import condition, guard, service, status_when
from rigs.node.release import create_team, engine_pod, image_flag, pods, value_flags
from rigs.processes import wait_until

TEAM = "team-l"
URL = f"http://llama-guarded.{TEAM}.svc:8000"

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(autouse=True)
def release(cluster):
    create_team(cluster, TEAM)
    values = value_flags(cluster, operator={"replicas": 1, "allowReadinessGate": True}, attach={"enabled": False})
    values += [image_flag(cluster.product_image), "--create-namespace", "--wait", "--timeout=5m"]
    cluster.helm("install", RELEASE, CHART, "--namespace", NAMESPACE, *values)
    yield
    cluster.kubectl("delete", "ig,deployments", "--all", "--namespace", TEAM)
    cluster.helm("uninstall", RELEASE, "--namespace", NAMESPACE)
    wait_until(lambda: not (pods(cluster, "operator") or cluster.get("secrets", namespace=NAMESPACE)), "the end", 120)


def roll(cluster, behaviour, min_ready_seconds=0):
    pod = engine_pod(cluster, TEAM, "llama", "llama", "replicas.py", f"--behaviour={behaviour}")["spec"]
    pod |= {"readinessGates": [{"conditionType": GATE}], "terminationGracePeriodSeconds": 5}
    labels = {"app": "llama"}
    spec = {"replicas": 3, "minReadySeconds": min_ready_seconds, "selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod}
    metadata = {"name": "llama", "namespace": TEAM}
    cluster.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})


def gates(cluster):
    """For each Pod, whether it is of the bad revision, and its gate's reason."""
    found = (one for one in cluster.get("pods", namespace=TEAM) if "deletionTimestamp" not in one["metadata"])
    return sorted(
        ("fifty" in json.dumps(one["spec"]), condition(one["status"], GATE).get("reason", "")) for one in found
    )


def test_a_rollout_that_fails_one_request_in_fifty_stops_and_a_rollback_recovers(cluster):
    old, new, held = (False, "Admitted"), (True, "Admitted"), (True, "Held")
    cluster.apply(service(TEAM, "llama", selector={"app": "llama"}), guard(TEAM, "llama"))
    roll(cluster, "healthy")
    cluster.kubectl("rollout", "status", "deployment/llama", "--namespace", TEAM, "--timeout=4m")
    status_when(cluster, TEAM, "llama", Programmed="Programmed", Healthy="ReplicasHealthy")
    wait_until(lambda: ask_many(URL, 1) == {200}, "the guard's Service")
    assert ask_many(URL, 1000) == {200}

    roll(cluster, "one-in-fifty-empty", min_ready_seconds=590)
    wait_until(lambda: gates(cluster) == [old, old, old, new], "the canaries to admit a new Pod", 180)
    sent = 0
    while not cluster.get("events", "--field-selector=reason=WorseThanLastRevision", namespace=TEAM):
        assert ask_many(URL, 100) == {200}
        assert (sent := sent + 100) < 4 * 1000, "a quarter of them go to the new Pod"

    roll(cluster, "one-in-fifty-empty")  # As if its time were up.
    wait_until(lambda: gates(cluster) == [old, old, new, held], "the next Pod to be held", 180)
    status_when(cluster, TEAM, "llama", Healthy="ReplicasHeld")

    roll(cluster, "healthy")
    wait_until(lambda: gates(cluster) == [old] * 3, "the rollback", 180)
    status_when(cluster, TEAM, "llama", Healthy="ReplicasHealthy")
