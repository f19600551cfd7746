"""The gateways that a guard can attach to, and their kinds."""

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.attach import envoy_gateway, istio, kgateway
from inferenceguard_operator.attach.base import Translator
from inferenceguard_operator.attach.cluster import GATEWAY, GATEWAY_CLASS, HTTP_ROUTE, REFERENCE_GRANT, Kind, dig

IMPLEMENTATION_LABEL = "inferenceguard.io/implementation"
"""On a GatewayClass whose controller was renamed, a key of TRANSLATORS."""
TRANSLATORS = {one.name: one for one in (envoy_gateway.TRANSLATOR, istio.TRANSLATOR, kgateway.TRANSLATOR)}
CREATED = (REFERENCE_GRANT, *(kind for one in TRANSLATORS.values() for kind in one.creates))
"""In the order to create them. Remove them in the reverse order."""
WATCHED = (HTTP_ROUTE, GATEWAY, GATEWAY_CLASS, *CREATED, *(kind for one in TRANSLATORS.values() for kind in one.reads))
"""What `attach` reads, besides the other guards. Any of their CRDs may be absent."""


def translator_for(gateway_class: Json) -> Translator | None:
    """A controller can be renamed, but the parameters of its classes are still of its own API group."""
    controller = dig(gateway_class, "spec", "controllerName")
    group = dig(gateway_class, "spec", "parametersRef", "group")
    known = (one for one in TRANSLATORS.values() if controller in one.controller_names or group == one.creates[0].group)
    return TRANSLATORS.get(dig(gateway_class, "metadata", "labels", IMPLEMENTATION_LABEL)) or next(known, None)


def kind_of(made: Json) -> Kind:
    return next(kind for kind in CREATED if kind.name == made["kind"])
