"""InferencePools on a real API server, and their Pods. No controller runs, so this plays the kubelet."""

import json

from inferenceguard_operator.attach import Kind
from rigs import manifests
from rigs.gateway_crds import install_crds

KIND = Kind("inference.networking.k8s.io", "v1", "InferencePool", "inferencepools")


def install_pools(cluster):
    install_crds(cluster, [KIND])


def pool(namespace, name, ports, picker=None, **reference):
    """It selects the label app=NAME. `picker` is a Service, on port 9002."""
    spec = {"selector": {"matchLabels": {"app": name}}, "targetPorts": [{"number": port} for port in ports]}
    spec |= {"endpointPickerRef": {"name": picker, "port": {"number": 9002}, **reference}} if picker else {}
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": KIND.api_version, "kind": KIND.name, "metadata": metadata, "spec": spec}


def pool_guard(namespace, name, **spec):
    document = manifests.guard(namespace, name, routing=None, **spec)
    document["spec"]["backend"] = {"inferencePool": {"name": name}}
    return document


def start_pod(cluster, pod, ip="127.0.0.1", conditions=("ContainersReady", "Ready")):
    cluster.apply(pod)
    status = {"phase": "Running", "podIP": ip, "conditions": [{"type": one, "status": "True"} for one in conditions]}
    where = (pod["metadata"]["name"], "-n", pod["metadata"]["namespace"], "--subresource=status")
    cluster.kubectl("patch", "pod", *where, "-p", json.dumps({"status": status}))
