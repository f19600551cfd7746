"""The filter in Envoy's own terms, for where we may write any field: Istio, and an Envoy configured by hand."""

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.attach import base
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.xds.protos import extension, socket_address, typed

_CLUSTER = "inferenceguard"
_SKIP = {"action": extension("skip", "filters.common.matcher.action.v3.SkipFilter")}


def http_filter(policy: Policy, cluster_name: str, authority: str = _CLUSTER) -> Json:
    """Skipped unless the route has `route_settings`.

    A filter that is `disabled` would be left out by the first route that matches. This one looks at the route when its
    turn comes, which is after any filter that routes by the body's model.
    """
    return extension(
        _filter_name(policy),
        "common.matching.v3.ExtensionWithMatcher",
        extension_config=_ext_proc(policy, cluster_name, authority),
        xds_matcher={"on_no_match": _SKIP},
    )


def _ext_proc(policy: Policy, cluster_name: str, authority: str) -> Json:
    return extension(
        _filter_name(policy),
        "filters.http.ext_proc.v3.ExternalProcessor",
        stat_prefix="inferenceguard",
        grpc_service={
            "envoy_grpc": {"cluster_name": cluster_name, "authority": authority},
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
    )


def route_settings(policy: Policy, only_if: Json | None = None) -> Json:
    """`only_if` is a predicate on the request."""
    skips = {"matcher_list": {"matchers": [{"predicate": {"not_matcher": only_if}, "on_match": _SKIP}]}}
    enabled = typed("common.matching.v3.ExtensionWithMatcherPerRoute", xds_matcher=skips if only_if else {})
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
