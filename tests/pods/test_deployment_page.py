"""docs/deployment.md, followed from top to bottom."""

import pytest

from rigs.client import ask, question
from rigs.manifests import service, status_when
from rigs.manual import TEAM, add_deployment, reading, stand_in
from rigs.processes import wait_until

GUARDED = f"http://llama-guarded.{TEAM}.svc:8000"


@pytest.mark.timeout(1500)
def test_each_step_does_what_the_page_says(cluster, tmp_path):
    with reading(cluster, "deployment.md", tmp_path) as reader:
        add_deployment(cluster, "llama", stand_in(cluster, "llama"), 2)
        cluster.apply(service(TEAM, "llama", selector={"app": "llama"}))
        reader.follow("1. Install")

        listed = reader.follow("2. Observe")
        assert [word in listed for word in ("Exact", GUARDED)] == [True, True]
        wait_until(lambda: ask(GUARDED, question()).status == 200, "the node to route the new Service")

        observed = reader.follow("3. Send")
        assert [words in observed for words in ("200 OK", "context_length_exceeded")] == [True, True]
        assert "x-inferenceguard-error: context_length_exceeded" in reader.follow("4. Enforce")

        reader.follow("5. Protect")
        reader.break_next_revision("deployment/llama", "/spec/template")
        assert status_when(cluster, TEAM, "llama", timeout=300, Healthy="ReplicasHeld")["readyReplicas"] == 2
        cluster.kubectl("rollout", "undo", "deployment/llama", "--namespace", TEAM)
        status_when(cluster, TEAM, "llama", timeout=300, Healthy="ReplicasHealthy")
