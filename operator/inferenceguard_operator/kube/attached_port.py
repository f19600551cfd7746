"""Keeps the NetworkPolicy on the processors' port for other gateways."""

from inferenceguard_operator.attach import network_policy
from inferenceguard_operator.attach.cluster import name_of
from inferenceguard_operator.kube.api import Api, Applied, path
from inferenceguard_operator.model.objects import Objects

_API, _RBAC = "networking.k8s.io/v1", "rbac.authorization.k8s.io/v1"


async def admit(api: Api, objects: Objects, callers: network_policy.Callers) -> None:
    """It reads the namespace's policies each time, which also undoes any change to ours."""
    settings, wanted = objects.settings, None
    where, name = path(_API, "networkpolicies", settings.namespace), settings.processor_name
    policies = {name_of(one): one["spec"] for one in (await api.call("GET", where)).get("items") or ()}
    if (service := objects.services.get(settings.namespace, name)) and service.selector:
        pods = [pod for _, _, pod in objects.pods.items()]
        wanted = network_policy.spec(settings, service.selector, callers, pods, policies)
    if wanted is None and name in policies:
        await api.call("DELETE", f"{where}/{name}")
    elif wanted != policies.get(name):
        role = await api.call("GET", path(_RBAC, "roles", settings.namespace, name))
        owner = {"apiVersion": _RBAC, "kind": "Role", "name": name, "uid": role["metadata"]["uid"]}
        metadata = {"name": name, "ownerReferences": [owner]}
        body = Applied(apiVersion=_API, kind="NetworkPolicy", metadata=metadata, spec=wanted)
        await api.call("PATCH", f"{where}/{name}", body, fieldManager="inferenceguard", force="true")
