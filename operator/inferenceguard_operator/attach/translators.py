"""The gateways that a guard can attach to, and their kinds."""

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.attach import envoy_gateway, istio, kgateway
from inferenceguard_operator.attach.cluster import GATEWAY, GATEWAY_CLASS, HTTP_ROUTE, REFERENCE_GRANT, Kind

TRANSLATORS = {one.controller_name: one for one in (envoy_gateway.TRANSLATOR, istio.TRANSLATOR, kgateway.TRANSLATOR)}
CREATED = (REFERENCE_GRANT, *(kind for one in TRANSLATORS.values() for kind in one.creates))
"""In the order to create them. Remove them in the reverse order."""
WATCHED = (HTTP_ROUTE, GATEWAY, GATEWAY_CLASS, *CREATED, *(kind for one in TRANSLATORS.values() for kind in one.reads))
"""What `attach` reads, besides the other guards. Any of their CRDs may be absent."""


def kind_of(made: Json) -> Kind:
    return next(kind for kind in CREATED if kind.name == made["kind"])
