"""Gateway API objects as a team would have them before it attaches a guard."""

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_operator.attach import Cluster, ProcessorService, attach
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.spec.targets import TargetRef

GROUP = "gateway.networking.k8s.io"
CONTROLLERS = {
    "envoy-gateway": "gateway.envoyproxy.io/gatewayclass-controller",
    "istio": "istio.io/gateway-controller",
    "kgateway": "kgateway.dev/kgateway",
}
PROCESSOR = ProcessorService("processor", "inferenceguard", 9002)
NOW = "2026-01-02T03:04:05Z"
HTTP = {"name": "http", "port": 80, "protocol": "HTTP"}


def thing(api_version, kind, key, spec, created=NOW, **metadata):
    namespace, _, name = key.rpartition("/")
    metadata |= {"name": name, "creationTimestamp": created} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def target(kind, name, section=None):
    return {"group": GROUP, "kind": kind, "name": name} | ({"sectionName": section} if section else {})


def rule(name=None, path="/", backend="Service", headers=None, **more):
    match = {"path": {"type": "PathPrefix", "value": path}}
    match |= {"headers": [{"name": key, "value": value} for key, value in headers.items()]} if headers else {}
    backends = [{"kind": backend, "name": "engine", "port": 8000}]
    return {"matches": [match], "backendRefs": backends} | ({"name": name} if name else {}) | more


def route(key="team/llama", rules=None, parents=({"namespace": "edge", "name": "main"},), accepted=True, **metadata):
    spec = {"parentRefs": list(parents), "rules": rules or [rule(timeouts={"request": "0s"})]}
    conditions = [{"type": "Accepted", "status": str(accepted)}]
    status = {"parents": [{"parentRef": parent, "conditions": conditions} for parent in parents]}
    return thing(f"{GROUP}/v1", "HTTPRoute", key, spec, **metadata) | {"status": status}


def on_host(host, route):
    return route | {"spec": route["spec"] | {"hostnames": [host]}}


def gateway(flavour, name="main", listeners=(HTTP,)):
    """The Gateway and its class."""
    return [
        thing(f"{GROUP}/v1", "GatewayClass", flavour, {"controllerName": CONTROLLERS.get(flavour, flavour)}),
        thing(f"{GROUP}/v1", "Gateway", f"edge/{name}", {"gatewayClassName": flavour, "listeners": list(listeners)}),
    ]


def client_policy(buffer="32Mi", window="32Mi", section=None, name="buffers", **metadata):
    spec = {
        "targetRefs": [target("Gateway", "main", section)],
        "connection": {"bufferLimit": buffer},
        "http2": {"initialStreamWindowSize": window} if window else {},
    }
    return thing("gateway.envoyproxy.io/v1alpha1", "ClientTrafficPolicy", f"edge/{name}", spec, **metadata)


def ready(flavour):
    """A Gateway that a guard can attach to."""
    return gateway(flavour) + ([client_policy()] if flavour == "envoy-gateway" else [])


def guard(key="team/llama", targets=("llama",), **metadata):
    """Each target is ROUTE or ROUTE#RULE."""
    spec = {"targetRefs": [target("HTTPRoute", *one.split("#")) for one in targets]}
    identity = {"uid": "0b6e3f5c-7a52-4c0e-9d0a-3f1b2c4d5e6f", "generation": 3}
    return thing("inferenceguard.io/v1alpha1", "InferenceGuard", key, spec, **identity | metadata)


def attached(objects, resource=None, processor=PROCESSOR, now=NOW, **policy):
    resource = resource or guard()
    plan = Plan(Policy(name="{namespace}/{name}".format(**resource["metadata"]), **policy))
    targets = [TargetRef.model_validate(one) for one in resource["spec"]["targetRefs"]]
    return attach(plan, targets, resource, processor, Cluster([*objects, resource]), now)
