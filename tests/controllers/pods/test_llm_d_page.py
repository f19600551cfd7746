"""docs/llm-d.md, followed from top to bottom with llm-d's real picker as a pod. Run it with scripts/test-cluster."""

import pytest
import yaml

from rigs import node
from rigs.client import ask, question
from rigs.controllers import controller
from rigs.manifests import status_when
from rigs.manual import TEAM, add_deployment, reading, stand_in
from rigs.pools import install_pools
from rigs.processes import wait_until

POOL = "qwen-pool"
GUARDED = f"http://{POOL}-guarded.{TEAM}.svc:8000"
PICKED = "x-went-into-resp-headers"
"""The picker marks each answer that has passed through it."""


def add_the_examples_pool(cluster):
    """All but its guard. The engines are stand-ins, and the picker's program comes from the node."""
    documents = yaml.safe_load_all((node.REPOSITORY / "examples/llm-d.yaml").read_text())
    objects = {(one["kind"], one["metadata"]["name"]): one for one in documents}
    del objects["InferenceGuard", POOL], objects["Deployment", POOL]
    pod = objects["Deployment", f"{POOL}-epp"]["spec"]["template"]["spec"]
    pod |= {"volumes": [{"name": "epp", "hostPath": {"path": controller("epp")}}], "terminationGracePeriodSeconds": 1}
    mount = {"name": "epp", "mountPath": "/epp"}
    pod["containers"][0] |= {"image": cluster.product_image, "command": ["/epp"], "volumeMounts": [mount]}
    cluster.kubectl("apply", "--namespace", TEAM, "-f", "-", input=yaml.safe_dump_all(objects.values()))
    add_deployment(cluster, POOL, stand_in(cluster, POOL), 3)
    cluster.kubectl("rollout", "status", f"deployment/{POOL}-epp", "--namespace", TEAM, "--timeout=5m")


def answers(count):
    seen = [ask(GUARDED, question(f"{number}: why do tides change?")) for number in range(count)]
    return {(one.status, PICKED in one.headers) for one in seen}


@pytest.mark.timeout(1500)
def test_each_step_does_what_the_page_says(tmp_path):
    cluster = node.attach()
    install_pools(cluster)
    with reading(cluster, "llm-d.md", tmp_path) as reader:
        add_the_examples_pool(cluster)
        reader.follow("1. Install")

        assert GUARDED in reader.follow("2. Observe")
        wait_until(lambda: answers(1) == {(200, True)}, "the picker to be asked", 120)

        bad, *_ = cluster.get("pods", f"--selector=app={POOL}", namespace=TEAM)
        assert ask(f"http://{bad['status']['podIP']}:8000", {}, path="/behave/null-content").status == 200
        assert answers(40) == {(200, True)}
        report = reader.follow("3. Send")
        assert [words in report for words in ("empty_response", bad["metadata"]["name"])] == [True, True]

        reader.follow("4. Enforce")
        assert answers(40) == {(200, True)}
        assert status_when(cluster, TEAM, POOL, timeout=120, Healthy="ReplicasQuarantined")["readyReplicas"] == 2

        reader.follow("5. Protect")
        reader.break_next_revision(f"deployment/{POOL}", "/spec/template")
        assert status_when(cluster, TEAM, POOL, timeout=300, Healthy="ReplicasHeld")["readyReplicas"] == 3
        assert answers(10) == {(200, True)}
