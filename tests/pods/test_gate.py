"""The readiness gate under the real controllers and kubelet, behind a plain Service, with no gateway pods."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from inferenceguard_operator.workloads.pods import GATE
from rigs.install import CHART, COMMAND, NAMESPACE, RELEASE
from rigs.manifests import condition, guard, service, status_when
from rigs.node.release import create_team, engine_pod, image_flag, pods, value_flags
from rigs.processes import output_of, wait_until
from rigs.steady import steady_requests

TEAM = "team-g"
KINDS = ("Deployment", "StatefulSet")

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module", autouse=True)
def release(cluster):
    create_team(cluster, TEAM)
    operator = {"replicas": 1, "allowReadinessGate": True}
    values = value_flags(cluster, operator=operator, gateway={"replicas": 0}, attach={"enabled": False})
    values += [image_flag(cluster.product_image), "--create-namespace", "--wait", "--timeout=5m"]
    cluster.helm("install", RELEASE, CHART, "--namespace", NAMESPACE, *values)
    yield
    cluster.kubectl("delete", "ig,deployments,statefulsets", "--all", "--namespace", TEAM)
    cluster.helm("uninstall", RELEASE, "--namespace", NAMESPACE)
    wait_until(
        lambda: not pods(cluster, "operator") and not cluster.get("secrets", namespace=NAMESPACE), "the end", 120
    )


def roll(cluster, kind, *arguments):
    name = kind.lower()
    pod = engine_pod(cluster, TEAM, name, name, "replicas.py", *arguments)["spec"]
    # The stand-in ignores SIGTERM, so it serves for this long while the Service forgets it.
    pod |= {"readinessGates": [{"conditionType": GATE}], "terminationGracePeriodSeconds": 5}
    labels = {"app": name}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod}
    cluster.apply({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": TEAM}, "spec": spec})


def finish(cluster, name):
    cluster.kubectl("rollout", "status", f"{name}/{name}", "--namespace", TEAM, "--timeout=4m")


def gates(cluster, name):
    """Whether each Pod is Ready, and its gate's reason."""
    found = cluster.get("pods", f"--selector=app={name}", namespace=TEAM)
    return {
        one["metadata"]["name"]: (condition(status, "Ready").get("status"), condition(status, GATE).get("reason"))
        for one in found
        if (status := one["status"]) and "deletionTimestamp" not in one["metadata"]
    }


def live_through_rollouts(cluster, kind):
    name = kind.lower()
    cluster.apply(service(TEAM, name, selector={"app": name}), guard(TEAM, name, health={"interval": "2s"}))
    roll(cluster, kind)
    finish(cluster, name)
    status_when(cluster, TEAM, name, Ready="Ready", Programmed="GateOnly", Healthy="ReplicasHealthy")
    roll(cluster, kind, "--port=8000")
    finish(cluster, name)

    with steady_requests(f"http://{name}.{TEAM}.svc:8000"):
        roll(cluster, kind, "--behaviour=garbage")
        status_when(cluster, TEAM, name, timeout=180, Healthy="ReplicasHeld")
        events = (
            "events",
            f"--field-selector=involvedObject.kind=InferenceGuard,involvedObject.name={name},reason=CanaryFailed",
        )
        wait_until(lambda: cluster.get(*events, namespace=TEAM), "a conviction, by when the rollout would have gone on")
        (bad,) = [pod for pod, state in gates(cluster, name).items() if state == ("False", "Held")]
        good = [state for pod, state in gates(cluster, name).items() if pod != bad]
        assert good == [("True", "Admitted")] * (2 if kind == "Deployment" else 1)

        cluster.kubectl("rollout", "undo", f"{name}/{name}", "--namespace", TEAM)
        if kind == "StatefulSet":  # Its controller does not replace a Pod that has never been Ready.
            cluster.kubectl("delete", "pod", bad, "--namespace", TEAM, "--ignore-not-found")
        finish(cluster, name)
        wait_until(lambda: list(gates(cluster, name).values()) == [("True", "Admitted")] * 2, "the rollback", 180)
        status_when(cluster, TEAM, name, Healthy="ReplicasHealthy")


def test_a_good_rollout_finishes_a_bad_one_stops_and_a_rollback_recovers(cluster):
    with ThreadPoolExecutor(len(KINDS)) as pool:  # Side by side, since most of the time goes on waiting.
        list(pool.map(lambda kind: live_through_rollouts(cluster, kind), KINDS))
    assert pods(cluster, "gateway") == []
    assert f"{TEAM}/deployment is in force at the readiness gate" in output_of(
        [*COMMAND, "check"], env=cluster.environment()
    )
