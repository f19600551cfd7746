"""docs/leaderworkerset.md, followed from top to bottom under the real controller. Run it with scripts/test-cluster."""

import json

import pytest

from inferenceguard_operator.workloads.pods import GATE
from rigs import node
from rigs.client import ask, question
from rigs.engine import GOOD_TOKENS
from rigs.lws import lws_controller
from rigs.manifests import condition, status_when
from rigs.manual import TEAM, reading, stand_in
from rigs.processes import wait_until

PORT = 30000
GUARDED = f"http://deepseek-guarded.{TEAM}.svc:{PORT}"


def leader_worker_set(cluster):
    templates = {
        "leaderTemplate": stand_in(cluster, "deepseek", port=PORT),
        "workerTemplate": stand_in(cluster, "deepseek", "--behaviour=follower", port=PORT),
    }
    return {
        "apiVersion": "leaderworkerset.x-k8s.io/v1",
        "kind": "LeaderWorkerSet",
        "metadata": {"name": "deepseek", "namespace": TEAM},
        "spec": {"replicas": 2, "leaderWorkerTemplate": {"size": 2, **templates}},
    }


def pods(cluster):
    return {one["metadata"]["name"]: one for one in cluster.get("pods", namespace=TEAM)}


def ready(cluster):
    return {
        name: one for name, one in pods(cluster).items() if condition(one["status"], "Ready").get("status") == "True"
    }


def gates(cluster):
    return {name: condition(one["status"], GATE).get("reason") for name, one in pods(cluster).items()}


def assert_a_bad_group_is_replaced_whole(cluster):
    before = pods(cluster)
    address = before["deepseek-1"]["status"]["podIP"]
    assert ask(f"http://{address}:{PORT}", {}, path="/behave/null-content").status == 200

    def replaced():
        assert ask(GUARDED, question()).json["choices"][0]["message"]["content"] == "".join(GOOD_TOKENS)
        new = {
            name for name, one in ready(cluster).items() if one["metadata"]["uid"] != before[name]["metadata"]["uid"]
        }
        return new == {"deepseek-1", "deepseek-1-1"}

    wait_until(replaced, "the bad group, and no other, to be replaced", 300)


@pytest.mark.timeout(1500)
def test_each_step_does_what_the_page_says(tmp_path):
    cluster = node.attach()
    with lws_controller(cluster, tmp_path), reading(cluster, "leaderworkerset.md", tmp_path) as reader:
        cluster.apply(leader_worker_set(cluster))
        wait_until(lambda: len(ready(cluster)) == 4, "both groups", 300)
        reader.follow("1. Install")

        groups = json.loads(reader.follow("2. Observe").splitlines()[-1])
        assert [(one["group"], one["nodes"]) for one in groups] == [(f"deepseek-{n}", [node.NODE_NAME]) for n in (0, 1)]
        wait_until(lambda: ask(GUARDED, question()).status == 200, "the guard's Service", 120)

        reader.follow("3. Enforce")
        assert_a_bad_group_is_replaced_whole(cluster)

        reader.follow("4. Protect")
        wait_until(lambda: len(ready(cluster)) == 4 and all(gates(cluster).values()), "the gated groups", 400)
        reader.break_next_revision("lws/deepseek", "/spec/leaderWorkerTemplate/leaderTemplate")
        assert status_when(cluster, TEAM, "deepseek", timeout=300, Healthy="ReplicasHeld")["readyReplicas"] == 1
        assert [gates(cluster)[name] for name in ("deepseek-0", "deepseek-1")] == ["Admitted", "Held"]
