"""Each guard's own Service. It has no selector: its EndpointSlice names the gateway's pods, at the guard's port."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.model.guarded import Guarded, OwnService
from inferenceguard_operator.model.objects import MANAGER_LABEL, SERVICE_LABEL, Endpoint, Objects, Resource, read_slice
from inferenceguard_operator.spec import API_VERSION, KIND, crd

_PORT_NAME = "http"
_POOL_PORT = 8000
"""A guard's Service has the port of its backend's. A pool has no Service, and may have several ports."""


class ServiceWrite(NamedTuple):
    resource: Resource
    body: Json
    """A Service or an EndpointSlice."""
    exists: bool


def with_service(guarded: Guarded, objects: Objects) -> Guarded:
    resource, name = guarded.resource, _name_for(guarded.resource.name)
    if not (guarded.tenant and resource.guard):
        return guarded
    found = objects.services.get(resource.namespace, name)
    if found and resource.uid not in found.owner_uids:
        note = f"The Service {name} is not this guard's, so the guard has no address. Rename one of them."
        return replace(guarded, notes=(*guarded.notes, note))
    backend = resource.guard.spec.backend.service
    return replace(guarded, service=OwnService(name, backend.port if backend else _POOL_PORT, guarded.tenant.port))


def writes(guards: Sequence[Guarded], objects: Objects, slice_owner: Json) -> Iterator[ServiceWrite]:
    """`objects` may be newer than the model, so that slices follow the gateway's pods while a publish waits."""
    endpoints = [_endpoint(one, objects.settings.namespace) for one in gateway_endpoints(objects)]
    for resource, own in ((guarded.resource, guarded.service) for guarded in guards if guarded.service):
        service = objects.services.get(resource.namespace, own.name)
        present = objects.slices.get(resource.namespace, own.name)
        if service and resource.uid not in service.owner_uids:
            continue
        if service is None or service.selector or service.port_names != {own.port: _PORT_NAME}:
            yield ServiceWrite(resource, _service(resource, own), service is not None)
        # A slice would add the gateway to any Service of that name, so it waits until the Service is seen to be ours.
        if service and present != read_slice(body := _slice(own, endpoints, slice_owner)):
            yield ServiceWrite(resource, body, present is not None)


def surplus_slices(guards: Sequence[Guarded], objects: Objects) -> list[tuple[str, str]]:
    """The namespace and name of each slice that we made for a guard that no longer has a Service."""
    wanted = {(guarded.resource.namespace, guarded.service.name) for guarded in guards if guarded.service}
    ours = ((namespace, name) for namespace, name, found in objects.slices.items() if found.manager == crd.GROUP)
    return [place for place in ours if place not in wanted]


def gateway_endpoints(objects: Objects) -> list[Endpoint]:
    """One for each of the gateway's pods."""
    settings = objects.settings
    slices = [one for one in objects.slices.within(settings.namespace) if one.service == settings.gateway_name]
    by_address = {end.address: end for one in slices if one.address_type == "IPv4" for end in one.endpoints}
    return [by_address[address] for address in sorted(by_address)]


def _name_for(guard: str) -> str:
    """A Service's name is a DNS label, which a guard's name need not be."""
    if re.fullmatch(r"[a-z][-a-z0-9]{0,54}", guard):
        return f"{guard}-guarded"
    return f"ig-{guard.replace('.', '-')[:43]}-{hashlib.sha256(guard.encode()).hexdigest()[:8]}-guarded"


def _service(resource: Resource, own: OwnService) -> Json:
    owner = {"apiVersion": API_VERSION, "kind": KIND, "name": resource.name, "uid": resource.uid, "controller": True}
    labels = {"app.kubernetes.io/managed-by": crd.GROUP}
    return {
        "kind": "Service",
        "metadata": {"name": own.name, "labels": labels, "ownerReferences": [owner]},
        "spec": {"ports": [{"name": _PORT_NAME, "port": own.port, "appProtocol": "http"}], "selector": None},
    }


def _slice(own: OwnService, endpoints: list[Json], owner: Json) -> Json:
    """The release owns it, so that after an uninstall nothing is sent to addresses that other pods may get."""
    labels = {SERVICE_LABEL: own.name, MANAGER_LABEL: crd.GROUP}
    return {
        "kind": "EndpointSlice",
        "metadata": {"name": own.name, "labels": labels, "ownerReferences": [owner]},
        "addressType": "IPv4",
        "ports": [{"name": _PORT_NAME, "port": own.gateway_port, "appProtocol": "http"}],
        "endpoints": endpoints,
    }


def _endpoint(end: Endpoint, namespace: str) -> Json:
    """The load balancers of AWS and GKE skip an endpoint that names no Pod or no node."""
    pod = end.pod and {"kind": "Pod", "namespace": namespace, "name": end.pod}
    known = {key: value for key, value in (("targetRef", pod), ("nodeName", end.node), ("zone", end.zone)) if value}
    return {"addresses": [end.address], "conditions": {"ready": end.ready}, **known}
