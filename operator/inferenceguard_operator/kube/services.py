"""Each guard's own Service. It has no selector: its EndpointSlice names the gateway's pods, at the guard's port."""

import hashlib
import re

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.kube import crd
from inferenceguard_operator.kube.cache import MANAGER_LABEL, SERVICE_LABEL, Cache, Endpoint, Resource, Service, Slice
from inferenceguard_operator.kube.settings import Settings
from inferenceguard_operator.spec import API_VERSION, KIND

_PORT_NAME = "http"


def name_for(guard: str) -> str:
    """A Service's name is a DNS label, which a guard's name need not be."""
    if re.fullmatch(r"[a-z][-a-z0-9]{0,54}", guard):
        return f"{guard}-guarded"
    return f"ig-{guard.replace('.', '-')[:43]}-{hashlib.sha256(guard.encode()).hexdigest()[:8]}-guarded"


def is_taken(resource: Resource, cache: Cache) -> bool:
    found = cache.services.get(resource.namespace, name_for(resource.name))
    return found is not None and resource.uid not in found.owner_uids


def wanted_service(resource: Resource, port: int) -> Service:
    return Service(False, {port: _PORT_NAME}, {}, (resource.uid,))


def service_body(resource: Resource, port: int) -> Json:
    owner = {"apiVersion": API_VERSION, "kind": KIND, "name": resource.name, "uid": resource.uid, "controller": True}
    labels = {"app.kubernetes.io/managed-by": crd.GROUP}
    return {
        "metadata": {"name": name_for(resource.name), "labels": labels, "ownerReferences": [owner]},
        "spec": {"ports": [{"name": _PORT_NAME, "port": port, "appProtocol": "http"}], "selector": None},
    }


def gateway_endpoints(cache: Cache, settings: Settings) -> tuple[Endpoint, ...]:
    slices = [one for one in cache.slices.within(settings.namespace) if one.service == settings.gateway_name]
    ready = {end.address: end.ready for one in slices if one.address_type == "IPv4" for end in one.endpoints}
    return tuple(Endpoint(address, None, ready[address]) for address in sorted(ready))


def wanted_slice(resource: Resource, gateway_port: int, endpoints: tuple[Endpoint, ...]) -> Slice:
    return Slice(name_for(resource.name), crd.GROUP, "IPv4", {_PORT_NAME: gateway_port}, endpoints)


def slice_body(wanted: Slice, anchor: Json) -> Json:
    """It belongs to the release, so that after an uninstall nothing is sent to addresses that other pods may get."""
    labels = {SERVICE_LABEL: wanted.service, MANAGER_LABEL: wanted.manager}
    return {
        "metadata": {"name": wanted.service, "labels": labels, "ownerReferences": [anchor]},
        "addressType": wanted.address_type,
        "ports": [{"name": name, "port": port, "appProtocol": "http"} for name, port in wanted.ports.items()],
        "endpoints": [{"addresses": [end.address], "conditions": {"ready": end.ready}} for end in wanted.endpoints],
    }
