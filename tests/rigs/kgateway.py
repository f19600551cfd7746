"""The real kgateway controller, and Envoy as its Deployment would run it. They need a private network."""

from contextlib import contextmanager

from inferenceguard_cli.run.envoy import find_envoy
from rigs.controllers import controller, source
from rigs.processes import answers, running, wait_until
from rigs.real_gateway import TheirEnvoy

ENVOY = TheirEnvoy("http://127.0.0.1:80", "http://127.0.0.1:19000")
NAMESPACE = "kgateway-system"
"""Its policies may select routes of every namespace."""


@contextmanager
def kgateway_controller(cluster, folder):
    checkout = source("kgateway")
    cluster.kubectl("create", "--filename", checkout / "pkg/kgateway/crds/gateway-crds.yaml")
    crds = cluster.helm("template", checkout / "install/helm/kgateway-crds")
    cluster.kubectl("create", "--filename=-", input=crds)
    cluster.kubectl("create", "namespace", NAMESPACE)
    cluster.kubectl("wait", "crd", "--all", "--for=condition=Established", "--timeout=120s")
    env = {"KUBECONFIG": str(cluster.kubeconfig), "POD_NAMESPACE": NAMESPACE, "KGW_XDS_SERVICE_HOST": "127.0.0.1"}
    env |= {
        "KGW_DISABLE_LEADER_ELECTION": "true",
        "KGW_DEFAULT_IMAGE_TAG": "unused",
        "KGW_GLOBAL_POLICY_NAMESPACE": NAMESPACE,
    }
    with running([controller("kgateway")], folder / "log", env=env, grace_seconds=0) as server:
        server.wait_until(lambda: cluster.get("gatewayclass", "kgateway"), "its GatewayClass", 180)
        yield server


@contextmanager
def its_envoy(cluster, folder):
    """Runs our Envoy with the arguments and the config of the Deployment that the controller makes for edge/main.

    The controller gives xDS only to a Pod that exists and shows its token.
    """
    deployment = wait_until(lambda: cluster.get("deployment", "main", namespace="edge"), "Envoy's Deployment", 180)
    pod = deployment["spec"]["template"] | {"apiVersion": "v1", "kind": "Pod"}
    pod["metadata"] |= {"name": "envoy-0", "namespace": "edge"}
    wait_until(lambda: cluster.get("serviceaccount", "main", namespace="edge"), "its ServiceAccount")
    cluster.apply(pod)
    bound = "--audience=kgateway", "--bound-object-kind=Pod", "--bound-object-name=envoy-0", "--duration=24h"
    (folder / "xds-token").write_text(cluster.kubectl("create", "token", "main", "--namespace=edge", *bound).strip())
    files = wait_until(lambda: cluster.get("configmap", "main", namespace="edge"), "its ConfigMap")["data"]
    for name, text in files.items():
        (folder / name).write_text(
            text.replace("/etc/envoy", str(folder)).replace("/var/run/secrets/tokens", str(folder))
        )
    arguments = [
        word.replace("$(POD_NAME).$(POD_NAMESPACE)", "envoy-0.edge") for word in pod["spec"]["containers"][0]["args"]
    ]
    command = [find_envoy(), "--config-path", folder / "envoy.yaml", "--concurrency", 1, *arguments]
    with running(command, folder / "log", grace_seconds=0) as envoy:
        envoy.wait_until(lambda: answers(f"{ENVOY.admin}/ready"), "Envoy to be ready", 180)
        yield envoy
