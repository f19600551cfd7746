"""Keeps the NetworkPolicy on the processors' port for other gateways."""

from collections.abc import Iterable

from inferenceguard_operator.attach import network_policy
from inferenceguard_operator.attach.base import GatewayPods
from inferenceguard_operator.attach.cluster import name_of
from inferenceguard_operator.kube.api import Api, Applied, path
from inferenceguard_operator.kube.attached_objects import owners
from inferenceguard_operator.model.objects import Objects
from inferenceguard_operator.settings import ATTACHED_PORT

_API = "networking.k8s.io/v1"


async def admit(api: Api, objects: Objects, callers: Iterable[GatewayPods]) -> None:
    """It reads the namespace's policies each time, which also undoes any change to ours."""
    settings, wanted = objects.settings, None
    where, name = path(_API, "networkpolicies", settings.namespace), settings.processor_name
    policies = {name_of(one): one for one in (await api.call("GET", where)).get("items") or ()}
    current, service = policies.pop(name, {}), objects.services.get(settings.namespace, name)
    if settings.close_attached_port and service and service.selector:
        pods = [pod for _, _, pod in objects.pods.items()]
        wanted = network_policy.spec(service.selector, ATTACHED_PORT, callers, pods, policies.values())
    if wanted is None and current:
        await api.call("DELETE", f"{where}/{name}")
    elif wanted != current.get("spec"):
        metadata = {"name": name, "ownerReferences": await owners(api, settings)}
        body = Applied(apiVersion=_API, kind="NetworkPolicy", metadata=metadata, spec=wanted)
        await api.call("PATCH", f"{where}/{name}", body, fieldManager="inferenceguard", force="true")
