"""Kubernetes objects for tests, and how to read a guard's status."""

from rigs.processes import wait_until


def guard(namespace, name, service=None, routing="RoundRobin", **spec):
    """Tests repeat one request until it meets a certain replica. `routing=None` leaves the field out."""
    backend = {"service": {"name": service or name, "port": 8000}} | spec.pop("backend", {})
    return {
        "apiVersion": "inferenceguard.io/v1alpha1",
        "kind": "InferenceGuard",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"backend": backend, **spec} | ({"routing": routing} if routing else {}),
    }


def service(namespace, name, **spec):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 8000}], **spec}}


def pod(namespace, name, labels=None, **container):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}},
        "spec": {"containers": [{"name": "engine", "image": "engine", **container}]},
    }


def endpoint_slice(namespace, name, service, port, pods):
    """The API server refuses loopback addresses here, so these are from a range kept for documentation.

    Nothing dials them: the operator takes each Pod's own address.
    """
    endpoints = [
        {"addresses": [f"192.0.2.{number}"], "targetRef": {"kind": "Pod", "namespace": namespace, "name": name}}
        for number, name in enumerate(pods, 1)
    ]
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": name, "namespace": namespace, "labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "ports": [{"name": "", "port": port}],
        "endpoints": endpoints,
    }


def any_leader_worker_set():
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "leaderworkerset.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "LeaderWorkerSet", "plural": "leaderworkersets"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    metadata = {"name": "leaderworkersets.leaderworkerset.x-k8s.io"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": spec,
    }


def events(cluster, namespace, reason, kind="InferenceGuard"):
    return cluster.get("events", f"--field-selector=reason={reason},involvedObject.kind={kind}", namespace=namespace)


def condition(status, kind):
    return next((one for one in status.get("conditions", ()) if one["type"] == kind), {})


def status_when(cluster, namespace, name, timeout=60, **reasons):
    """The guard's status, once it is about the present spec and its conditions have these reasons."""
    status = {}

    def reached():
        nonlocal status
        found = cluster.get("ig", name, namespace=namespace)
        status = found.get("status", {})
        current = status.get("observedGeneration") == found["metadata"]["generation"]
        return current and all(condition(status, kind).get("reason") == reason for kind, reason in reasons.items())

    try:
        wait_until(reached, f"{namespace}/{name} to have {reasons}", timeout)
    except AssertionError as error:
        raise AssertionError(f"{error}; its status is {status}") from None
    return status
