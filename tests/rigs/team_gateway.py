"""A team's Gateway and routes on a real API server. No gateway's controller runs, so this accepts the routes."""

import json

from inferenceguard_operator.attach import CREATED, OURS, WATCHED
from rigs import gateway_api as api

_LEFT_ABSENT = ("ListenerPolicy", "BackendConfigPolicy", "SecurityPolicy", "EnvoyProxy")
KINDS = [kind for kind in WATCHED if kind.name not in _LEFT_ABSENT]


def add_gateway(cluster, flavour, buffer="32Mi"):
    """The Gateway edge/FLAVOUR."""
    policy = api.client_policy(buffer)
    policy["spec"]["targetRefs"] = [api.target("Gateway", flavour)]
    cluster.apply(*map(_new, api.gateway(flavour, flavour) + ([policy] if flavour == "envoy-gateway" else [])))


def add_route(cluster, flavour, namespace, name, rules=None):
    route = api.route(f"{namespace}/{name}", rules, [{"namespace": "edge", "name": flavour}])
    (parent,) = route.pop("status")["parents"]
    parent["controllerName"] = api.CONTROLLERS[flavour]
    parent["conditions"][0] |= {"reason": "Accepted", "message": "", "lastTransitionTime": api.NOW}
    cluster.apply(_new(route))
    change = json.dumps({"status": {"parents": [parent]}})
    cluster.kubectl("patch", "httproute", name, "-n", namespace, "--subresource=status", "--type=merge", "-p", change)


def made(cluster, guard=None):
    """What the operator has made, for one guard or for all, in the order of writing."""
    found = cluster.get(",".join(f"{kind.plural}.{kind.group}" for kind in CREATED), "-A", f"--selector={OURS}")
    own = [one for one in found if guard in (None, one["metadata"]["annotations"]["inferenceguard.io/guard"])]
    return sorted(own, key=lambda one: int(one["metadata"]["resourceVersion"]))


def _new(thing):
    return thing | {"metadata": {key: value for key, value in thing["metadata"].items() if key != "creationTimestamp"}}
