"""Envoy's message types, and turning our dictionaries into them. Parsing refuses any field that Envoy lacks."""

import functools
import importlib
from typing import Any

import orjson
from google.protobuf import descriptor_pool, json_format, message_factory

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.programs.addresses import Address

_PREFIX = "type.googleapis.com/"
_MODULES = {
    "envoy.config.cluster.v3.Cluster": "cluster",
    "envoy.config.endpoint.v3.ClusterLoadAssignment": "endpoint",
    "envoy.config.listener.v3.Listener": "listener",
    "envoy.config.route.v3.RouteConfiguration": "route",
    "envoy.config.route.v3.FilterConfig": "route_components",
    "envoy.config.trace.v3.OpenTelemetryConfig": "opentelemetry",
    "envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter": "cel",
    "envoy.extensions.access_loggers.open_telemetry.v3.OpenTelemetryAccessLogConfig": "logs_service",
    "envoy.extensions.access_loggers.stream.v3.StderrAccessLog": "stream",
    "envoy.extensions.common.matching.v3.ExtensionWithMatcher": "extension_matcher",
    "envoy.extensions.filters.common.matcher.action.v3.SkipFilter": "skip_action",
    "envoy.extensions.filters.http.buffer.v3.Buffer": "buffer",
    "envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor": "ext_proc",
    "envoy.extensions.filters.http.header_mutation.v3.HeaderMutation": "header_mutation",
    "envoy.extensions.filters.http.header_to_metadata.v3.Config": "header_to_metadata",
    "envoy.extensions.filters.http.json_to_metadata.v3.JsonToMetadata": "json_to_metadata",
    "envoy.extensions.filters.http.lua.v3.Lua": "lua",
    "envoy.extensions.filters.http.router.v3.Router": "router",
    "envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec": "upstream_codec",
    "envoy.extensions.filters.listener.original_dst.v3.OriginalDst": "original_dst",
    "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager": "http_connection_manager",
    "envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation": "header_mutation",
    "envoy.extensions.internal_redirect.allow_listed_routes.v3.AllowListedRoutesConfig": "allow_listed_routes_config",
    "envoy.extensions.load_balancing_policies.maglev.v3.Maglev": "maglev",
    "envoy.extensions.load_balancing_policies.override_host.v3.OverrideHost": "override_host",
    "envoy.extensions.load_balancing_policies.round_robin.v3.RoundRobin": "round_robin",
    "envoy.extensions.load_balancing_policies.subset.v3.Subset": "subset",
    "envoy.extensions.request_id.uuid.v3.UuidRequestIdConfig": "uuid",
    "envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate": "previous_hosts",
    "envoy.extensions.transport_sockets.internal_upstream.v3.InternalUpstreamTransport": "internal_upstream",
    "envoy.extensions.transport_sockets.raw_buffer.v3.RawBuffer": "raw_buffer",
    "envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext": "tls",
    "envoy.extensions.upstreams.http.v3.HttpProtocolOptions": "http_protocol_options",
    "envoy.type.matcher.v3.HttpRequestHeaderMatchInput": "http_inputs",
    "envoy.type.matcher.v3.HttpResponseHeaderMatchInput": "http_inputs",
}
CLUSTER, ENDPOINTS, LISTENER, ROUTES = (_PREFIX + name for name in list(_MODULES)[:4])
_HOST = _PREFIX + "envoy.config.route.v3.VirtualHost"


def typed(name: str, **fields: Any) -> Json:
    """A `google.protobuf.Any` in its JSON form. `name` is the message's full name, less `envoy.extensions.`."""
    full_name = name if name.startswith("envoy.") else f"envoy.extensions.{name}"
    return {"@type": _PREFIX + full_name, **fields}


def extension(name: str, type_name: str, **fields: Any) -> Json:
    return {"name": name, "typed_config": typed(type_name, **fields)}


def socket_address(address: Address) -> Json:
    return {"socket_address": {"address": address.host, "port_value": address.port}}


def set_header(key: str, value: str) -> Json:
    return {"header": {"key": key, "value": value}, "append_action": "OVERWRITE_IF_EXISTS_OR_ADD"}


def serialise(type_url: str, resource: Json) -> bytes:
    if type_url != ROUTES:
        return _serialise(type_url, orjson.dumps(resource))
    # One table holds every guard's routes, so each route is parsed, and remembered, by itself.
    table = _message(ROUTES).FromString(_serialise(ROUTES, orjson.dumps(resource | {"virtual_hosts": []})))
    for host in resource["virtual_hosts"]:
        parts = [host | {"routes": []}, *({"routes": [route]} for route in host["routes"])]
        table.virtual_hosts.add().MergeFromString(b"".join(_serialise(_HOST, orjson.dumps(part)) for part in parts))
    return bytes(table.SerializeToString(deterministic=True))


@functools.lru_cache(maxsize=16384)
def _serialise(type_url: str, resource: bytes) -> bytes:
    """Parsing is slow, and most resources are the same from one snapshot to the next."""
    return bytes(json_format.Parse(resource, _message(type_url)()).SerializeToString(deterministic=True))


@functools.cache
def _message(type_url: str) -> Any:
    for name, module in _MODULES.items():
        importlib.import_module(f"{name.rpartition('.')[0]}.{module}_pb2")
    descriptor = descriptor_pool.Default().FindMessageTypeByName(type_url.removeprefix(_PREFIX))
    return message_factory.GetMessageClass(descriptor)
