"""The cluster itself works, so that a failure in another test is about the product."""

import pytest

from rigs.processes import answers, wait_until

FETCH = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1], timeout=10).read().decode())"


@pytest.fixture
def namespace(cluster):
    cluster.kubectl("create", "namespace", "node-check")
    wait_until(lambda: cluster.get("serviceaccount", "default", namespace="node-check"), "the service account")
    yield "node-check"
    cluster.kubectl("delete", "namespace", "node-check", "--wait=false")


def pod(cluster, namespace, name, *python_arguments):
    container = {
        "name": name,
        "image": cluster.product_image,
        "command": ["python", *python_arguments],
        "securityContext": {"runAsNonRoot": True, "readOnlyRootFilesystem": True},
        "volumeMounts": [{"name": "tokenizer", "mountPath": "/tokenizer"}],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": {"app": name}},
        "spec": {
            "containers": [container],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "volumes": [{"name": "tokenizer", "hostPath": {"path": str(cluster.tokenizer_folder)}}],
        },
    }


def test_a_pod_reaches_another_by_service_name(cluster, namespace):
    cluster.apply(pod(cluster, namespace, "files", "-m", "http.server", "--directory=/tokenizer", "8000"))
    cluster.kubectl("expose", "pod/files", "--port=80", "--target-port=8000", "--namespace", namespace)
    wait_until(lambda: answers(f"http://files.{namespace}.svc/"), "the Service to answer the node", timeout=120)

    cluster.apply(pod(cluster, namespace, "client", "-c", FETCH, "http://files/config.json"))
    wait_until(
        lambda: cluster.get("pod", "client", namespace=namespace)["status"]["phase"] in ("Succeeded", "Failed"),
        "the client pod to finish",
    )

    fetched = cluster.kubectl("logs", "client", "--namespace", namespace)
    assert fetched.strip() == (cluster.tokenizer_folder / "config.json").read_text().strip()
