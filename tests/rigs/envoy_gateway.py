"""The real Envoy Gateway controller, and Envoy as its Deployment would run it. They need a private network."""

import base64
import json
import shutil
import socket
from contextlib import contextmanager

from inferenceguard_cli.run.envoy import find_envoy
from rigs.controllers import controller, source
from rigs.processes import answers, output_of, running, wait_until
from rigs.real_gateway import TheirEnvoy

NAMESPACE = "envoy-gateway-system"
ENVOY = TheirEnvoy("http://127.0.0.1:10080", admin="http://127.0.0.1:19000")


@contextmanager
def envoy_gateway_controller(cluster, folder, controller_name):
    """It reads its certificates from /certs, so it runs in a root of its own, as in its image."""
    crds = source("eg") / "charts/gateway-helm/charts/crds/crds"
    cluster.kubectl("create", "--recursive", "--filename", crds)
    cluster.kubectl("create", "namespace", NAMESPACE)
    program = controller("envoy-gateway")
    output_of([program, "certgen", "--disable-topology-injector"], env=cluster.environment())
    _mount(cluster.get("secret", "envoy-gateway", namespace=NAMESPACE), folder / "certs")
    (folder / "tmp").mkdir()
    shutil.copy(program, folder / "envoy-gateway")
    shutil.copy(cluster.kubeconfig, folder / "kubeconfig")
    kubernetes = {"proxyTopologyInjector": {"disabled": True}, "leaderElection": {"disable": True}}
    config = {
        "apiVersion": "gateway.envoyproxy.io/v1alpha1",
        "kind": "EnvoyGateway",
        "gateway": {"controllerName": controller_name},
        "provider": {"type": "Kubernetes", "kubernetes": kubernetes},
        "admin": {"address": {"host": "127.0.0.1", "port": 19100}},
        "telemetry": {"metrics": {"prometheus": {"disable": True}}},
    }
    (folder / "config.json").write_text(json.dumps(config))
    cluster.kubectl("wait", "crd", "--all", "--for=condition=Established", "--timeout=120s")
    command = ["chroot", folder, "/envoy-gateway", "server", "--config-path=/config.json"]
    with running(command, folder / "log", env={"KUBECONFIG": "/kubeconfig"}, grace_seconds=0) as server:
        server.wait_until(lambda: socket.create_connection(("127.0.0.1", 18000)).close() or True, "its xDS server", 180)
        yield server
    (folder / "envoy-gateway").unlink()


@contextmanager
def its_envoy(cluster, folder):
    """Runs our Envoy with the arguments and volumes of the one Deployment that the controller makes."""
    (deployment,) = wait_until(lambda: cluster.get("deployments", namespace=NAMESPACE), "Envoy's Deployment", 180)
    pod = deployment["spec"]["template"]["spec"]
    volumes = {one["name"]: one for one in pod["volumes"]}
    _mount(cluster.get("secret", volumes["certs"]["secret"]["secretName"], namespace=NAMESPACE), folder / "certs")
    here = {
        "/certs/": f"{folder}/certs/",
        "/sds/": f"{folder}/",
        f"envoy-gateway.{NAMESPACE}.svc.cluster.local.": "127.0.0.1",
        "$(ENVOY_POD_NAME)": "envoy-0",
        "$(ENVOY_SERVICE_ZONE)": "",
    }

    def moved(text):
        for old, new in here.items():
            text = text.replace(old, new)
        return text

    for name, text in cluster.get("configmap", volumes["sds"]["configMap"]["name"], namespace=NAMESPACE)[
        "data"
    ].items():
        (folder / name).write_text(moved(text))
    command = [find_envoy(), *map(moved, pod["containers"][0]["args"]), "--disable-hot-restart"]
    with running(command, folder / "log", grace_seconds=0) as envoy:
        envoy.wait_until(lambda: answers(f"{ENVOY.admin}/ready"), "Envoy to be ready", 180)
        yield envoy


def _mount(secret, folder):
    folder.mkdir()
    for name, value in secret["data"].items():
        (folder / name).write_bytes(base64.b64decode(value))
