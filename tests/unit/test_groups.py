import pytest

from inferenceguard_operator.workloads.endpoints import Role
from inferenceguard_operator.workloads.groups import Members, Replica
from inferenceguard_operator.workloads.pods import read_pod

LWS = "leaderworkerset.sigs.k8s.io/"


def pod(name, owner=("ReplicaSet", "web"), labels=None, annotations=None, ready=True, container=None, **metadata):
    owners = [{"kind": owner[0], "name": owner[1], "controller": True}] if owner else None
    metadata |= {"labels": labels, "annotations": annotations, "ownerReferences": owners}
    return {
        "metadata": {"name": name, "uid": f"uid-{name}", **metadata},
        "spec": {"nodeName": f"node-{name}", "containers": [container or {}]},
        "status": {"conditions": [{"type": "Ready", "status": str(ready)}]},
    }


def lws(group, worker, **options):
    labels = {f"{LWS}name": "llm", f"{LWS}group-index": str(group), f"{LWS}worker-index": str(worker)}
    return pod(f"llm-{group}" + (f"-{worker}" if worker else ""), ("StatefulSet", "llm"), labels, **options)


def stateful(count, **options):
    return [pod(f"llm-{ordinal}", ("StatefulSet", "llm"), **options) for ordinal in range(count)]


def grouped(pods, selected=None):
    pods = [read_pod(one) for one in pods]
    chosen = [one for one in pods if selected is None or one.name in selected]
    replicas = [Replica(f"{one.name}:80", one, one.is_ready) for one in chosen if one.takes_requests]
    return Members(pods).groups(chosen, replicas)


def deleted(group):
    return [ref.name for ref in group.to_delete]


@pytest.mark.parametrize("selected", [None, ["llm-0", "llm-1", "llm-2"]], ids=["every-pod", "leaders-only"])
def test_a_leader_worker_set_serves_from_its_leaders_and_restarts_by_them(selected):
    groups = grouped([lws(group, worker) for group in range(3) for worker in (3, 1, 0, 2)], selected)
    assert [(one.name, one.uid, one.addresses) for one in groups] == [
        (f"llm-{index}", f"uid-llm-{index}", (f"llm-{index}:80",)) for index in range(3)
    ]
    assert groups[1].nodes == ("node-llm-1", "node-llm-1-1", "node-llm-1-2", "node-llm-1-3")
    assert deleted(groups[1]) == ["llm-1"]


@pytest.mark.parametrize("state", [{"ready": False}, {"deletionTimestamp": "2026-01-01T00:00:00Z"}])
def test_a_follower_never_stands_in_for_its_leader(state):
    assert grouped([lws(0, 0, **state), lws(0, 1)])[0].addresses == ()


@pytest.mark.parametrize(
    ("options", "serving"),
    [
        pytest.param({}, [0, 1, 2, 3], id="independent-replicas"),
        pytest.param({"container": {"args": ["--tensor-parallel-size", "8"]}}, [0, 1, 2, 3], id="one-node-each"),
        pytest.param({"container": {"args": ["--nnodes", "1"]}}, [0, 1, 2, 3], id="nnodes-1"),
        pytest.param({"container": {"args": ["--nnodes=2"]}}, [0, 2], id="nnodes-2"),
        pytest.param({"container": {"command": ["sh", "-c", "serve --nnodes 4 --node-rank $R"]}}, [0], id="script"),
        pytest.param({"container": {"args": ["--nnodes", "$(N)"], "env": [{"name": "N", "value": "2"}]}}, [0, 2]),
        pytest.param({"container": {"args": ["--nnodes", "${N}"]}}, [0], id="unknown-size"),
        pytest.param({"annotations": {"inferenceguard.io/group-size": "4"}}, [0], id="annotated"),
        pytest.param({"annotations": {"inferenceguard.io/group-size": "many"}}, [0, 1, 2, 3], id="bad-annotation"),
    ],
)
def test_a_stateful_set_is_joined_only_on_evidence(options, serving):
    groups = grouped(stateful(4, **options))
    assert [group.addresses for group in groups] == [(f"llm-{ordinal}:80",) for ordinal in serving]
    assert [name for group in groups for name in deleted(group)] == [f"llm-{ordinal}" for ordinal in range(4)]


def test_ray_hosts_are_one_group_and_the_head_is_never_deleted():
    def host(index, serves):
        labels = {"ray.io/cluster": "c", "ray.io/worker-group-replica-name": "gpu-x", "ray.io/serve": serves}
        return pod(f"w{index}", ("RayCluster", "c"), labels | {"ray.io/replica-host-index": str(index)})

    head = pod("head", ("RayCluster", "c"), {"ray.io/node-type": "head"})
    workers, alone = grouped([host(0, "false"), host(1, "true"), head])
    assert (workers.name, workers.addresses, deleted(workers)) == ("c-gpu-x", ("w1:80",), ["w0", "w1"])
    assert (alone.addresses, deleted(alone)) == (("head:80",), [])


@pytest.mark.parametrize(
    ("script", "is_proxy"),
    [
        pytest.param("ulimit -n 65536; ray start  --address=head:6379  --block ", True, id="kuberays-own"),
        pytest.param("pip install x 2>&1 && ulimit -n 65536; ray start --block", True, id="after-a-preparation"),
        pytest.param("ulimit -n 65536\n$KUBERAY_GEN_RAY_START_CMD\n", True, id="overwritten"),
        pytest.param("ray start --address=head:6379 && vllm serve m", False, id="an-engine-after-ray"),
        pytest.param("vllm serve m & ray start --block", False, id="an-engine-beside-ray"),
        pytest.param("start.sh", False, id="unknown"),
    ],
)
def test_a_ray_worker_that_runs_only_ray_is_a_proxy(script, is_proxy):
    ray, labels = {"name": "ray", "command": ["bash", "-c", "--"], "args": [script]}, {"ray.io/node-type": "worker"}
    worker = pod("w", labels=labels, container=ray)
    assert read_pod(worker).role is (Role.ROUTER if is_proxy else Role.WHOLE)


def test_a_bare_pod_is_never_deleted_and_other_pods_are_ignored():
    (group,) = grouped([pod("bare", owner=None), pod("database")], ["bare"])
    assert (group.addresses, group.to_delete) == (("bare:80",), ())


def test_a_worker_may_be_marked_as_serving():
    pods = [lws(0, 0), lws(0, 1, annotations={"inferenceguard.io/serves": "true"})]
    assert grouped(pods)[0].addresses == ("llm-0:80", "llm-0-1:80")


@pytest.mark.parametrize(("value", "wish"), [("true", True), ("false", False), ("perhaps", None)])
def test_the_annotation_on_any_member_speaks_for_the_group(value, wish):
    pods = [lws(0, 0), lws(0, 1, annotations={"inferenceguard.io/quarantine": value})]
    assert grouped(pods)[0].quarantine_by_hand is wish


def test_a_revision_is_the_controllers_or_else_follows_the_containers():
    def revision(name, image, **labels):
        return read_pod(pod(name, container={"image": image}, labels=labels)).revision

    assert revision("a", "vllm:1") == revision("b", "vllm:1") != revision("a", "vllm:2")
    assert revision("a", "vllm:1", **{"pod-template-hash": "5d4f"}) == "5d4f"
    both = {"controller-revision-hash": "own", f"{LWS}template-revision-hash": "group"}
    assert revision("a", "vllm:1", **both) == "group"


def script(text, **env):
    return {"command": ["bash", "-c", text], "env": [{"name": name, "value": value} for name, value in env.items()]}


HEADLESS = "if [ $I = 0 ]; then vllm serve m -dp 4 -dpl 2; else vllm serve m -dp 4 -dpl 2 --headless -dpr $R; fi"
WIDE = (
    "START=$(( ${LWS_WORKER_INDEX:-0} * LOCAL ))\n"
    "exec vllm serve m --data-parallel-size $((LWS_GROUP_SIZE * LOCAL)) \\\n"
    "  --data-parallel-size-local $LOCAL --data-parallel-start-rank $START --data-parallel-hybrid-lb"
)


@pytest.mark.parametrize(
    ("container", "size", "serving"),
    [
        pytest.param(script("vllm serve m -n 2 -r $R"), 2, [0, 2], id="short-for-nnodes"),
        pytest.param({"image": "vllm/vllm-openai", "args": ["m", "-n", "2"]}, 2, [0, 2], id="after-the-entrypoint"),
        pytest.param(script("tail -n 2 log; nice -n 2 vllm serve m"), 1, [0, 1, 2, 3], id="another-programs-n"),
        pytest.param(script("llama-server -n 2"), 1, [0, 1, 2, 3], id="another-engines-n"),
        pytest.param(script("vllm serve m --data-parallel-size 8"), 1, [0, 1, 2, 3], id="ranks-on-one-node"),
        pytest.param(script("vllm serve m -dp 8 -dpl 8"), 1, [0, 1, 2, 3], id="all-ranks-local"),
        pytest.param(script(HEADLESS), 2, [0, 2], id="headless-ranks"),
        pytest.param(script("vllm serve m -dp $N -dpl 8 -dph", N="16"), 2, [0, 1, 2, 3], id="hybrid"),
        pytest.param(script("vllm serve m -dp 4 --data-parallel-rank $I"), 4, [0, 1, 2, 3], id="external"),
        pytest.param(script(WIDE), 4, [0, 1, 2, 3], id="a-size-that-is-worked-out"),
    ],
)
def test_vllms_flags_say_what_is_restarted_together_and_who_serves(container, size, serving):
    groups = grouped(stateful(4, container=container))
    assert {len(deleted(group)) for group in groups} == {size}
    assert [address for group in groups for address in group.addresses] == [f"llm-{one}:80" for one in serving]


def test_in_a_wide_layout_every_pod_of_a_leader_worker_set_serves():
    (group,) = grouped([lws(0, worker, container=script(WIDE)) for worker in range(4)])
    assert (len(group.addresses), deleted(group)) == (4, ["llm-0"])
