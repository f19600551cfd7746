"""The NetworkPolicy by which only attached gateways reach the processors' port. It leaves all other ports as they were.

Whoever reaches that port can pose as a gateway. But a gateway that is shut out fails its requests or leaves them
unjudged, so where a gateway's pods cannot be named exactly, the policy lets in more.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.attach.base import GatewayPods
from inferenceguard_operator.workloads.pods import Pod
from inferenceguard_operator.workloads.selectors import selects

_LAST_PORT = 65535


def spec(
    selector: Mapping[str, str], port: int, callers: Iterable[GatewayPods], pods: Sequence[Pod], others: Iterable[Json]
) -> Json | None:
    """`selector` finds the processors' pods, and `others` are the other policies there. None means no policy."""
    found = {gateway: _running(gateway, pods) for gateway in sorted(callers)}
    if any(pod.uses_host_network for running in found.values() for pod in running):
        return None  # Its calls come from its node, which no selector names.
    peers = [peer for gateway, running in found.items() for peer in _peers(gateway, running)]
    rules: list[Json] = [{"ports": [{"protocol": "TCP", "port": port}], "from": peers}] if peers else []
    # Policies add up. The first to select a pod closes all its ports, and a later one must not open them again.
    own_labels = [pod.labels for pod in pods if selector.items() <= pod.labels.items()] or [selector]
    if not any(_isolates(other["spec"], own_labels) for other in others):
        rules.append({"ports": [_ports(1, port - 1), _ports(port + 1, _LAST_PORT)]})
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
