"""From Pods and guards to the conditions that are written. No engine answers here, so no new Pod passes."""

from contextlib import ExitStack
from dataclasses import replace

import pytest

from inferenceguard_operator.controller.admission import review_workload
from inferenceguard_operator.model import gates, resolve_all
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.workloads.offer import Offer
from inferenceguard_operator.workloads.pods import GATE, read_pod
from rigs.manifests import condition
from rigs.scenario import World

LWS = "leaderworkerset.sigs.k8s.io/"
OPEN = ({"type": GATE, "status": "True"}, {"type": "Ready", "status": "True"})


def pod(name, *conditions, labels=None, annotations=None, containers="True", other_gates=()):
    metadata = {
        "name": name,
        "uid": name,
        "labels": {"app": "llama"} | (labels or {}),
        "annotations": annotations or {},
    }
    spec = {"readinessGates": [{"conditionType": kind} for kind in (GATE, *other_gates)]}
    status = {"podIP": f"10.0.0.{sum(name.encode()) % 250}"}
    status["conditions"] = [{"type": "ContainersReady", "status": containers}, *conditions]
    return {"kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def member(rank, *conditions, size=2, **options):
    labels = {f"{LWS}name": "big", f"{LWS}group-index": "0", f"{LWS}worker-index": str(rank)}
    return pod(f"rank-{rank}", *conditions, labels=labels, annotations={f"{LWS}size": str(size)}, **options)


def guard(name="llama", **spec):
    discovered = {"service": "llama:8000", "names": [name], "contextLength": 4096}
    status = {"discovered": discovered, "health": {"proven": ["answer"], "revisions": []}}
    return {"kind": "InferenceGuard", "metadata": {"name": name}, "spec": spec, "status": status}


_WORLDS = ExitStack()


@pytest.fixture(autouse=True)
def _close_worlds():
    with _WORLDS:
        yield


def world_of(*pods, guards=None, unlisted=(), **settings):
    world, pods = World(Settings(**{"allow_readiness_gate": True} | settings)), (pod("old", *OPEN), *pods)
    _WORLDS.callback(world.close)
    endpoints = [{"addresses": ["192.0.2.1"], "targetRef": {"name": one["metadata"]["name"]}} for one in pods]
    metadata = {"name": "llama", "labels": {"kubernetes.io/service-name": "llama"}}
    service = {"kind": "Service", "metadata": {"name": "llama"}, "spec": {"selector": {"app": "llama"}}}
    listing = {"kind": "EndpointSlice", "metadata": metadata, "endpoints": endpoints}
    world.run({"apply": [service, listing, *pods, *unlisted, *([guard()] if guards is None else guards)]})
    return world


def written(*pods, **options):
    found = world_of(*pods, **options).cache.pods.index().within("team")
    return {one.name: (one.gate.is_open, one.gate.reason) for one in found if one.gate and one.name != "old"}


def test_a_pod_is_asked_once_its_containers_and_its_other_gates_are_ready():
    pods = pod("new"), pod("loading", containers="False"), pod("balanced", other_gates=["example.com/lb"])
    assert written(*pods) == {"new": (False, "Verifying")}
    (guarded,) = world_of(*pods).model.guards
    assert ({one.pod.name for one in guarded.probed}, len(guarded.plan.policy.replicas)) == ({"old", "new"}, 1)


def test_a_pod_does_not_slip_through_before_a_slice_lists_it():
    found = written(unlisted=[pod("new"), pod("stranger", labels={"app": "other"})])
    assert found == {"new": (False, "Verifying"), "stranger": (True, "NoGuard")}


def test_workers_ray_heads_and_leaders_without_workers_are_not_held():
    assert written(member(0)) == {"rank-0": (True, "AwaitingWorkers")}
    assert written(member(0), member(1)) == {"rank-0": (False, "Verifying"), "rank-1": (True, "NotServing")}
    assert written(pod("head", labels={"ray.io/node-type": "head"})) == {"head": (True, "NotServing")}


AWAITING = {"type": GATE, "status": "True", "reason": "AwaitingWorkers"}


@pytest.mark.parametrize(
    ("gate", "ready", "size", "waits"),
    [
        pytest.param(AWAITING, "True", 2, True, id="its-gate-is-still-open"),
        pytest.param(AWAITING | {"status": "False", "reason": "Verifying"}, "True", 2, True, id="its-kubelet-lags"),
        pytest.param(AWAITING | {"status": "False", "reason": "Verifying"}, "False", 2, False, id="unready-again"),
        pytest.param(AWAITING, "True", 3, False, id="more-workers-are-to-come"),
        pytest.param(OPEN[0], "True", 2, False, id="admitted"),
    ],
)
def test_the_last_worker_waits_while_its_unverified_leader_is_ready(gate, ready, size, waits):
    group = member(0, gate, {"type": "Ready", "status": ready}, size=size), member(1, size=size)
    untouched = world_of(*group, allow_readiness_gate=False).cache.objects({})
    first = gates.writes([], replace(untouched, settings=Settings(allow_readiness_gate=True)))
    assert [write.gate.is_open for write in first if write.pod.name == "rank-1"] == [not waits]


def test_a_gate_that_is_open_for_workers_closes_with_its_containers():
    found = written(member(0, AWAITING, containers="False"), member(1))
    assert found == {"rank-0": (False, "Verifying"), "rank-1": (True, "NotServing")}


@pytest.mark.parametrize(
    ("policy", "gated", "warnings"),
    [
        ("LeaderReady", ["leader"], 1),
        ("LeaderReady", ["leader", "worker"], 0),
        ("LeaderReady", [], 0),
        ("LeaderCreated", ["leader"], 0),
    ],
)
def test_workers_that_come_late_need_the_gate_too(policy, gated, warnings):
    templates = {f"{role}Template": pod(role) if role in gated else {"spec": {}} for role in ("leader", "worker")}
    workload = {"metadata": {"name": "big"}, "spec": {"startupPolicy": policy, "leaderWorkerTemplate": templates}}
    found = review_workload(workload, "other", world_of().cache.objects({})).warnings
    assert ["to workerTemplate too" in one for one in found] == [True] * warnings


@pytest.mark.parametrize(
    ("guards", "gate"),
    [
        ([], (True, "NoGuard")),
        ([guard(mode="Observe")], (True, "Observed")),
        ([guard(mode="Observe"), guard("second")], (False, "Verifying")),
        ([guard(), guard("second", health={"action": "Report"})], (False, "Verifying")),
        ([guard(backend={"service": {"name": "llama", "port": 1}})], (True, "NoGuard")),
    ],
    ids=["none", "observe", "one-of-two-enforces", "the-older-decides", "wrong-port"],
)
def test_who_decides(guards, gate):
    assert written(pod("new"), guards=guards) == {"new": gate}


def test_nothing_is_written_without_the_right_and_status_says_so():
    assert written(pod("new"), allow_readiness_gate=False) == written(pod("new"), allowed_namespaces=("x",)) == {}
    (guarded,) = world_of(pod("new"), allow_readiness_gate=False).model.guards
    assert any("operator.allowReadinessGate" in note for note in guarded.notes)


def test_without_gateway_pods_a_guard_is_ready_and_has_no_service():
    objects = world_of(has_gateway=False).objects
    status = objects["InferenceGuard team/llama"]["status"]
    assert (condition(status, "Programmed")["reason"], condition(status, "Ready")["status"]) == ("GateOnly", "True")
    assert not {"address", "claims"} & status.keys()
    assert "Service team/llama-guarded" not in objects


def test_pods_that_differ_with_no_revision_label_are_not_taken_for_a_rollout():
    hosts = [read_pod(pod(name, labels={"ray.io/cluster": "ray"}) | {"spec": {"containers": []}}) for name in "ab"]
    assert hosts[0].workload != hosts[1].workload


@pytest.mark.parametrize(("owner", "name", "is_another"), [("llama-b2", "second", False), ("qwen-b2", None, True)])
def test_only_a_revision_of_the_same_workload_is_asked_by_another_name(owner, name, is_another):
    def owned(body, replica_set):
        body["metadata"]["labels"]["pod-template-hash"] = replica_set[-2:]
        body["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": replica_set, "controller": True}]
        return body

    world = world_of(owned(pod("new"), owner), unlisted=[owned(pod("old", *OPEN), "llama-a1")])
    new, old = (group.uid for group in world.model.guards[0].groups)
    ((uid, learned),) = world.learned.items()
    model = learned.model.model_copy(update={"names": ("first", "second")})
    learned = replace(learned, model=model, offers={old: Offer(("first",)), new: Offer(("second",))})
    group = resolve_all(world.cache.objects({uid: learned}))[0].groups[0]
    assert (group.model_name, group.serves_another_model) == (name, is_another)
