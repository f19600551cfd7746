"""The filter in Envoy's own terms, for where we may write any field: Istio, and an Envoy configured by hand."""

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.attach import base
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.xds.protos import extension, socket_address, typed

_CLUSTER = "inferenceguard"


def http_filter(policy: Policy, cluster_name: str) -> Json:
    """Off until a route has `route_settings`."""
    return extension(
        _filter_name(policy),
        "filters.http.ext_proc.v3.ExternalProcessor",
        stat_prefix="inferenceguard",
        grpc_service={
            # Istio's cluster names are not valid as an authority.
            "envoy_grpc": {"cluster_name": cluster_name, "authority": "inferenceguard"},
            "initial_metadata": [{"key": wire.GUARD, "value": policy.name}],
        },
        failure_mode_allow=not policy.fail_closed,
        processing_mode={
            "request_header_mode": "SEND",
            "response_header_mode": "SEND",
            "request_body_mode": "BUFFERED",
            "response_body_mode": "STREAMED",
        },
        send_body_without_waiting_for_header_response=True,
        response_attributes=[wire.UPSTREAM_ATTRIBUTE],
        message_timeout=f"{wire.MESSAGE_TIMEOUT_SECONDS}s",
        max_message_timeout=f"{wire.MAX_MESSAGE_TIMEOUT_SECONDS}s",
    ) | {"disabled": True}


def route_settings(policy: Policy) -> Json:
    enabled = typed("filters.http.ext_proc.v3.ExtProcPerRoute", overrides={})
    return {
        "request_body_buffer_limit": base.FULL_BUFFER_BYTES,
        "typed_per_filter_config": {_filter_name(policy): enabled},
    }


def _filter_name(policy: Policy) -> str:
    # Istio keys its endpoint picker's settings on ext_proc's usual name.
    return f"inferenceguard.{policy.name.replace('/', '.')}"


def envoy_snippet(plan: Plan, processor: Address) -> Json:
    """`http_filter` goes before the router and any endpoint picker. `route` is merged into each guarded route."""
    return {
        "http_filter": http_filter(plan.policy, _CLUSTER),
        "route": route_settings(plan.policy),
        "cluster": _cluster(processor),
    }


def _cluster(processor: Address) -> Json:
    http2 = {"http2_protocol_options": {"connection_keepalive": {"interval": "1s", "timeout": "2s"}}}
    options = typed("upstreams.http.v3.HttpProtocolOptions", explicit_http_config=http2)
    endpoint = {"endpoint": {"address": socket_address(processor)}}
    breakers = dict.fromkeys(("max_requests", "max_pending_requests"), base.MAX_PARALLEL_REQUESTS)
    return {
        "name": _CLUSTER,
        "type": "STRICT_DNS",
        "connect_timeout": "1s",
        "load_assignment": {"cluster_name": _CLUSTER, "endpoints": [{"lb_endpoints": [endpoint]}]},
        "circuit_breakers": {"thresholds": [breakers]},
        "typed_extension_protocol_options": {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": options},
    }
