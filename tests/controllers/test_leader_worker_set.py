"""Rollouts and restarts under the real LeaderWorkerSet controller and controller manager. The kubelet is a stand-in."""

import itertools
import time

import pytest

from inferenceguard_operator.workloads.pods import GATE
from rigs import manifests, replicas
from rigs.kubelet import LWS, NODE
from rigs.lws import lws_controller
from rigs.managed_fleet import ManagedFleet, cluster_under
from rigs.processes import wait_until

GROUPS, SIZE = 3, 3
each_policy = pytest.mark.parametrize("policy", ["LeaderCreated", "LeaderReady"])
_numbers = itertools.count(1)


class Fleet(ManagedFleet):
    """The LeaderWorkerSet llama, and its guard."""

    def start(self, policy, health=None, **layout):
        self.policy, self.layout = policy, layout
        health = {"interval": "1s", "successThreshold": 1} | (health or {})
        service = manifests.service(self.space, "leaders", selector={f"{LWS}name": "llama", f"{LWS}worker-index": "0"})
        self.cluster.apply(service, manifests.guard(self.space, "llama", "leaders", health=health))
        self.roll_out("healthy")
        self.wait_until_all_serve()
        wait_until(lambda: "unstreamed" in self.status().get("health", {}).get("proven", ()), "the canaries to pass")

    def roll_out(self, image, version="1"):
        self.cluster.apply(self._workload(image, version, **self.layout))

    def _workload(self, image, version, gated=("leader", "worker"), restarts="RecreateGroupOnPodRestart", **update):
        def template(role):
            container = {"name": "engine", "image": image, "env": [{"name": "VERSION", "value": version}]}
            # Under LeaderReady no probe may wait for the engine, since the engine waits for its workers.
            if role == "leader" and self.policy == "LeaderCreated":
                container["readinessProbe"] = {"httpGet": {"path": "/health", "port": 8000}}
            gates = [{"conditionType": GATE}] if role in gated else []
            return {"spec": {"nodeName": NODE, "readinessGates": gates, "containers": [container]}}

        templates = {f"{role}Template": template(role) for role in ("leader", "worker")}
        spec = {
            "replicas": GROUPS,
            "startupPolicy": self.policy,
            "leaderWorkerTemplate": {"size": SIZE, "restartPolicy": restarts, **templates},
            "rolloutStrategy": {"type": "RollingUpdate", "rollingUpdateConfiguration": {"maxUnavailable": 1} | update},
        }
        metadata = {"name": "llama", "namespace": self.space}
        return {
            "apiVersion": "leaderworkerset.x-k8s.io/v1",
            "kind": "LeaderWorkerSet",
            "metadata": metadata,
            "spec": spec,
        }

    def wait_until_all_serve(self, version="1"):
        def serves(pod):
            is_current = (pod.image, pod.body["spec"]["containers"][0]["env"][-1]["value"]) == ("healthy", version)
            return is_current and pod.is_ready and pod.is_running

        def all_serve():
            states = [row["state"] for row in self.status().get("replicas", ())]
            return (
                sum(map(serves, self.pods.values())) == len(self.pods) == GROUPS * SIZE
                and states == ["Healthy"] * GROUPS
            )

        self.wait_until(all_serve, "every group to serve")


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory):
    with cluster_under(lws_controller, tmp_path_factory.mktemp) as (install, kubelet):
        yield install.cluster, kubelet


@pytest.fixture
def fleet(_cluster):
    cluster, kubelet = _cluster
    space, kubelet.lag_seconds = f"team-{next(_numbers)}", 0
    cluster.kubectl("create", "namespace", space)
    yield Fleet(cluster, kubelet, space)
    cluster.kubectl("delete", "ig,lws", "--all", "--namespace", space, "--wait=false")


def assert_stops_at(fleet, leader):
    """Rolls out a bad revision. Only that leader's group may ever have it."""
    fleet.roll_out("garbage")
    fleet.wait_until(
        lambda: leader in fleet.pods and fleet.pods[leader].condition(GATE).get("reason") == "Held", "a hold"
    )
    time.sleep(fleet.kubelet.lag_seconds + 2)  # Time for the controller to move on, if it is going to.
    bad = {pod.name for pod in fleet.kubelet.history(fleet.space) if pod.image == "garbage"}
    assert bad == {leader, *(f"{leader}-{rank}" for rank in range(1, SIZE))}
    assert {name for name, pod in fleet.pods.items() if pod.is_leader and not pod.is_ready} == {leader}
    assert manifests.condition(fleet.status(), "Healthy")["reason"] == "ReplicasHeld"
    (event,) = fleet.events("Held")
    assert event.startswith(f"{leader} (on {NODE}) is held at its readiness gate. It does not pass the canary")


@each_policy
def test_a_bad_rollout_stops_at_one_group_and_can_be_undone_and_a_good_one_goes_through(fleet, policy):
    fleet.start(policy, gated=["leader"])
    assert_stops_at(fleet, "llama-2")
    fleet.roll_out("healthy")
    fleet.wait_until_all_serve()
    fleet.roll_out("healthy", version="2")
    fleet.wait_until_all_serve(version="2")
    assert (len(fleet.events("Held")), fleet.events("Quarantined")) == (1, [])


def test_a_bad_rollout_stops_though_the_workers_are_up_before_the_leader_is_unready_again(fleet):
    """The leader must be Ready to get its workers. Were they Ready too meanwhile, the controller would move on."""
    fleet.start("LeaderReady")
    fleet.kubelet.lag_seconds = 5
    assert_stops_at(fleet, "llama-2")
    fleet.kubelet.lag_seconds = 0
    fleet.roll_out("healthy")
    fleet.wait_until_all_serve()


def test_it_would_not_stop_there_if_the_workers_lacked_the_gate(fleet):
    """That is why the webhook warns of it."""
    fleet.start("LeaderReady", gated=["leader"])
    fleet.kubelet.lag_seconds = 5
    fleet.roll_out("garbage")
    fleet.wait_until(lambda: getattr(fleet.pods.get("llama-1"), "image", "") == "garbage", "a second group to be lost")


def test_with_a_surge_a_bad_rollout_costs_no_good_group(fleet):
    fleet.start("LeaderReady", maxUnavailable=0, maxSurge=1)
    assert_stops_at(fleet, f"llama-{GROUPS}")


@each_policy
@pytest.mark.parametrize("restarts", ["RecreateGroupOnPodRestart", "None"])
def test_a_bad_group_is_restarted_whole_and_once(fleet, policy, restarts):
    fleet.start(policy, {"action": "Restart"}, restarts=restarts)
    before = fleet.pods
    before["llama-1"].engine.behaviour = replicas.null_content
    fleet.wait_until(lambda: before["llama-1"].is_gone, "the leader to be evicted")
    fleet.wait_until(lambda: before["llama-1-1"].is_gone and before["llama-1-2"].is_gone, "its workers to follow")
    fleet.wait_until_all_serve()
    made_since = [pod.name for pod in fleet.kubelet.history(fleet.space)[len(before) :]]
    assert sorted(made_since) == ["llama-1", "llama-1-1", "llama-1-2"]
    assert len(fleet.status()["health"]["restarts"]) == 1
