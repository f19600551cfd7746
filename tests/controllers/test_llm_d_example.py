"""examples/llm-d.yaml as it stands, with llm-d's real picker watching the same API server as the operator."""

from contextlib import ExitStack
from pathlib import Path

from rigs import replicas
from rigs.apiserver import api_server
from rigs.client import ask, question
from rigs.install import Operator, installed
from rigs.llm_d import picker_of_deployment, private_network
from rigs.manifests import endpoint_slice, status_when
from rigs.pools import install_pools, start_pod
from rigs.processes import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "llm-d.yaml"
PICKED = "x-went-into-resp-headers"
"""The picker marks each answer that has passed through it."""


def test_the_example_serves_every_caller_though_one_replica_goes_bad(tmp_path):
    with private_network(), api_server() as cluster, installed(cluster, tmp_path) as install, ExitStack() as stack:

        def pod_of(deployment, name):
            template = cluster.get("deployment", deployment, namespace=space)["spec"]["template"]
            metadata = {"name": name, "namespace": space, "labels": template["metadata"]["labels"]}
            return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}

        def answers(count):
            seen = [ask(install.url, question(f"{n}: why do tides change?")) for n in range(count)]
            return {(one.status, PICKED in one.headers) for one in seen}

        install_pools(cluster)
        space = install.create_namespace("models")
        cluster.kubectl("apply", "--validate=strict", "--namespace", space, "--filename", EXAMPLE)
        engines = [stack.enter_context(replicas.Replica(address=(f"127.0.0.{n}", 8000))) for n in (2, 3, 4)]
        for number, engine in enumerate(engines):
            start_pod(cluster, pod_of("qwen-pool", f"qwen-{number}"), engine.server_address[0])
        stack.enter_context(picker_of_deployment(cluster, space, "qwen-pool-epp"))
        start_pod(cluster, pod_of("qwen-pool-epp", "epp"))
        endpoints = endpoint_slice(space, "epp", "qwen-pool-epp", 9002, ["epp"])
        cluster.apply(endpoints | {"ports": [{"name": "grpc", "port": 9002}]})
        install.start_gateway(install.start_operator(Operator()))

        status = status_when(cluster, space, "qwen-pool", Accepted="Accepted", Healthy="ReplicasHealthy")
        assert f"Send requests to {status['address'].replace('.models.svc', '')}" in EXAMPLE.read_text()
        wait_until(lambda: answers(1) == {(200, True)}, "the picker to be asked")
        engines[0].behaviour = replicas.null_content
        assert answers(40) == {(200, True)}
        assert all(engine.received for engine in engines)
        wait_until(lambda: status_when(cluster, space, "qwen-pool")["readyReplicas"] == 2, "the quarantine")
        before = len(engines[0].received)
        assert (answers(20), len(engines[0].received)) == ({(200, True)}, before)
