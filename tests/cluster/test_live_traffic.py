"""A revision that passes every canary and fails live requests, before a real API server, Envoy and Prometheus."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from rigs import replicas
from rigs.gated_workload import Workload
from rigs.live_traffic import ask_many
from rigs.manifests import guard, status_when
from rigs.processes import wait_until
from rigs.prometheus import prometheus

pytestmark = [pytest.mark.thorough, pytest.mark.timeout(600)]

TEMPLATE = Path(__file__).parents[2] / "examples/integrations/argo-rollouts.yaml"


def analysis(install, space, revisions):
    """What the example's query says of each revision."""
    query = re.search(r"query: (.*)", TEMPLATE.read_text())[1].replace("models/", f"{space}/")
    targets = [f"127.0.0.1:{operator.probes_port}" for operator in install.operators]
    with prometheus([{"job_name": one, "static_configs": [{"targets": [one]}]} for one in targets]) as server:
        server.catch_up()
        return [value for one in revisions for _, value in server.query(query.replace("{{args.revision}}", one))]


def test_a_revision_that_fails_one_request_in_fifty_is_held_until_it_is_accepted(cluster, team, install):
    with ExitStack() as stack:
        workload = Workload(cluster, space := team(), stack)
        cluster.apply(guard(space, "llama"))
        for name in ("a1", "a2", "a3"):
            workload.start(name, model="demo")
            workload.gate(name, "Admitted")
        url = f"http://127.0.0.1:{status_when(cluster, space, 'llama', Programmed='Programmed')['gatewayPort']}"
        wait_until(lambda: ask_many(url, 1) == {200}, "the first answer")
        assert ask_many(url, 1000) == {200}

        workload.start("b1", replicas.one_in_fifty_empty, model="demo")
        workload.gate("b1", "Admitted")
        while not workload.events("WorseThanLastRevision"):
            assert ask_many(url, 100) == {200}
            assert len(workload.engines["b1"].received) < 1000
        workload.start("b2", replicas.one_in_fifty_empty, model="demo")
        is_ready, why = workload.gate("b2", "Held")
        assert (is_ready, why.startswith("The revision b is worse than the last")) == ("False", True)
        assert analysis(install, space, "ab") == [0, 1]
        old = status_when(cluster, space, "llama")["health"]["revisions"][0]
        assert sum(old["live"]["counts"]["asked"].values()) > 500

        cluster.kubectl(*wait_until(lambda: workload.events("Held"), "the Event")[0].partition("kubectl ")[2].split())
        assert workload.gate("b2", "Admitted")[0] == "True"
        cluster.kubectl("delete", "pods", "--all", "-n", space, "--wait=false")
