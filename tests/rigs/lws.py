"""The real LeaderWorkerSet controller, with its CRDs and webhooks, on loopback."""

import base64
import json
import socket
from contextlib import contextmanager

import yaml

from rigs.certificates import Authority
from rigs.controllers import controller, source
from rigs.processes import free_port, running


@contextmanager
def lws_controller(cluster, folder):
    manifests, port = source("lws") / "config", free_port()
    cluster.kubectl("apply", "--server-side", "--filename", manifests / "crd/bases")
    cluster.kubectl("wait", "crd", "--all", "--for=condition=Established", "--timeout=120s")
    Authority(folder).issue("tls", hosts=["127.0.0.1"])
    config = {
        "apiVersion": "config.lws.x-k8s.io/v1alpha1",
        "kind": "Configuration",
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": str(folder)},
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "0"},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
    }
    (folder / "config.json").write_text(json.dumps(config))
    command = [controller("lws-manager"), f"--config={folder}/config.json", "--zap-log-level=info"]
    with running(command, folder / "log", env={"KUBECONFIG": str(cluster.kubeconfig)}, grace_seconds=0) as manager:
        manager.wait_until(lambda: socket.create_connection(("127.0.0.1", port)).close() or True, "its webhooks", 120)
        configurations = list(yaml.safe_load_all((manifests / "webhook/manifests.yaml").read_text()))
        authority = base64.b64encode((folder / "ca.crt").read_bytes()).decode()
        for hook in (hook for one in configurations for hook in one["webhooks"]):
            url = f"https://127.0.0.1:{port}{hook['clientConfig']['service']['path']}"
            hook["clientConfig"] = {"url": url, "caBundle": authority}
        cluster.apply(*configurations)
        try:
            yield manager
        finally:  # Otherwise no Pod could be created.
            cluster.kubectl("delete", *(f"{one['kind']}/{one['metadata']['name']}" for one in configurations))
