"""Each example is applied as it stands. A stand-in that tells nothing of itself then plays one of its Pods."""

import json
from pathlib import Path

import pytest
import yaml

from rigs.client import ask, question
from rigs.manifests import endpoint_slice, status_when
from rigs.replicas import Replica

EXAMPLES = Path(__file__).parents[2] / "examples"
EXPECTED = {
    "vllm": ("vLLM", 32768, "Qwen/Qwen2.5-7B-Instruct"),
    "sglang-multi-node": ("SGLang", 65536, "deepseek-ai/DeepSeek-V3"),
    "djl": ("DJL", 8192, "qwen-lmi"),
    "nemo": ("NeMo", 4096, "llama-nemo"),
}
WITH_A_SERVICE = sorted(file for file in EXAMPLES.glob("*.yaml") if "inferencePool" not in file.read_text())
"""test_pools.py and tests/controllers have the others."""

pytestmark = pytest.mark.thorough


def first_pod(workload):
    if workload["kind"] == "Deployment":
        return workload["spec"]["template"]
    labels = {"name": workload["metadata"]["name"], "group-index": "0", "worker-index": "0"}
    metadata = {"labels": {f"leaderworkerset.sigs.k8s.io/{key}": value for key, value in labels.items()}}
    return workload["spec"]["leaderWorkerTemplate"]["workerTemplate"] | {"metadata": metadata}


@pytest.mark.usefixtures("leader_worker_sets")
@pytest.mark.parametrize("file", WITH_A_SERVICE, ids=lambda file: file.stem)
def test_an_example_applies_and_its_guard_reads_its_pods(file, cluster, install, team):
    space, (guard, service, workload) = team(), yaml.safe_load_all(file.read_text())
    cluster.kubectl("apply", "--validate=strict", "--namespace", space, "--filename", file)
    template, (port,) = first_pod(workload), service["spec"]["ports"]
    assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    assert port["port"] == template["spec"]["containers"][0]["ports"][0]["containerPort"]

    engine, limit, model = EXPECTED[file.stem]
    with Replica() as replica:
        del replica.pages["/v1/models"]
        pod = {"apiVersion": "v1", "kind": "Pod", **template}
        pod["metadata"] |= {"name": "first", "namespace": space}
        endpoints = endpoint_slice(space, "first", service["metadata"]["name"], replica.server_port, ["first"])
        endpoints["ports"][0]["name"] = port["name"]
        cluster.apply(pod)
        install.mark_running(space, "first")
        cluster.apply(endpoints)
        status = status_when(cluster, space, guard["metadata"]["name"], Accepted="Accepted", Healthy="ReplicasHealthy")
        assert (status["discovered"]["engine"], status["contextLength"]) == (engine, limit), json.dumps(status)
        assert f"Send requests to {status['address'].replace(f'.{space}.svc', '')}" in file.read_text()
        assert status["claims"] == [{"hostname": "*", "models": [model]}]
        status_when(cluster, space, guard["metadata"]["name"], Programmed="Programmed")
        assert ask(install.url, question(model=model)).status == 200
