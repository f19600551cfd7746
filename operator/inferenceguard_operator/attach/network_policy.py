"""The NetworkPolicy by which only attached gateways reach the processors' port. It leaves all other ports as they were.

Whoever reaches that port can pose as a gateway. But a gateway that is shut out fails its requests or leaves them
unjudged, so where a gateway's pods cannot be named exactly, the policy lets in more.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.attach.base import GatewayPods
from inferenceguard_operator.settings import ATTACHED_PORT, Settings
from inferenceguard_operator.workloads.pods import Pod
from inferenceguard_operator.workloads.selectors import selects

_PORT = {"protocol": "TCP", "port": ATTACHED_PORT}
_LAST_PORT = 65535


@dataclass(frozen=True)
class Callers:
    """The gateways that may send requests to the processors."""

    known: frozenset[GatewayPods] = frozenset()
    are_all_known: bool = True
    """False while a listing fails. Nobody is then shut out who was let in."""


def spec(
    settings: Settings, selector: Mapping[str, str], callers: Callers, pods: Sequence[Pod], policies: Mapping[str, Json]
) -> Json | None:
    """`selector` finds the processors' pods. `policies` has the specs in their namespace. None means no policy."""
    others = dict(policies)
    current = others.pop(settings.processor_name, None)
    found = {gateway: _running(gateway, pods) for gateway in sorted(callers.known)}
    peers = [peer for gateway, running in found.items() for peer in _peers(gateway, running)]
    is_open = any(pod.uses_host_network for running in found.values() for pod in running)  # No selector names a node.
    if not callers.are_all_known:
        before = [rule for rule in (current or {}).get("ingress", ()) if rule.get("ports") == [_PORT]]
        is_open |= current is None or any("from" not in rule for rule in before)
        peers += [peer for rule in before for peer in rule.get("from", ()) if peer not in peers]
    # The chart's own policy, if there is one, leaves this port to us.
    if is_open and settings.gateway_name not in others:
        return None
    rules: list[Json] = [{"ports": [_PORT]}] if is_open else [{"ports": [_PORT], "from": peers}] if peers else []
    # Policies add up. The first to select a pod closes all its ports, and a later one must not open them again.
    own_labels = [pod.labels for pod in pods if selector.items() <= pod.labels.items()] or [selector]
    if not any(_isolates(other, own_labels) for other in others.values()):
        rules.append({"ports": [_ports(1, ATTACHED_PORT - 1), _ports(ATTACHED_PORT + 1, _LAST_PORT)]})
    ingress = {"ingress": rules} if rules else {}
    return {"podSelector": {"matchLabels": dict(selector)}, "policyTypes": ["Ingress"]} | ingress


def _running(gateway: GatewayPods, pods: Sequence[Pod]) -> list[Pod]:
    labelled = [pod for labels in map(dict, gateway.labels) for pod in pods if labels.items() <= pod.labels.items()]
    usual = [pod for pod in labelled if pod.namespace in gateway.namespaces]
    return usual or (labelled if gateway.may_be_elsewhere else [])


def _peers(gateway: GatewayPods, running: Sequence[Pod]) -> Iterator[Json]:
    is_placed = not gateway.may_be_elsewhere or any(pod.namespace in gateway.namespaces for pod in running)
    named = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": list(gateway.namespaces)}
    for labels in gateway.labels:
        yield {
            "namespaceSelector": {"matchExpressions": [named]} if is_placed else {},
            "podSelector": {"matchLabels": dict(labels)} if labels else {},
        }


def _isolates(other: Json, own_labels: Sequence[Mapping[str, str]]) -> bool:
    return "Ingress" in other["policyTypes"] and any(selects(other["podSelector"], one) for one in own_labels)


def _ports(first: int, last: int) -> Json:
    return {"protocol": "TCP", "port": first, "endPort": last}
