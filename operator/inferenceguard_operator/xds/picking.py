"""Asking a pool's endpoint picker, on a hop of its own between the public listener and the attempts.

    public router ─► picking: offer, relay, ask, obey, router ─► attempt listener ─► replica
                                       │      └─► picker, only if no processor answers
                                       └─► processor ─► pickers listener ─► picker

The picker is asked once, by the processor: extproc/picking.py says why. The router of this hop retries along its list,
and then balances as any guard does.

The public router still has the request as the caller sent it. It sends that again, past the picker, if the picker fails
and the pool is FailOpen, or else on to the guard's fallback, with none of the picker's changes.

A picker belongs to a tenant. It neither sees nor sets our headers, and can choose only among its guard's replicas.
"""

from collections.abc import Iterator, Sequence

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.dialects import paths
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.plan import Picker, Plan
from inferenceguard_operator.xds import clusters, filters, listeners, pickers, routes, routing
from inferenceguard_operator.xds.clusters import PICKING
from inferenceguard_operator.xds.error_body import error_body
from inferenceguard_operator.xds.local_replies import picking_reply_config
from inferenceguard_operator.xds.protos import extension, set_header, typed

_OFFER, _RELAY, _ASK, _OBEY = (f"inferenceguard.{name}" for name in ("offer", "relay", "picker", "obey"))
_PROTOCOL = {
    "BALANCER": "envoy.lb",
    "DESTINATION": wire.DESTINATION,
    "DESTINATION_SERVED": "x-gateway-destination-endpoint-served",
    "SUBSET_NAMESPACE": "envoy.lb.subset_hint",
    "SUBSET": "x-gateway-destination-endpoint-subset",
}
_CHANGED = "The guard was changed while this request arrived. Send it again."


def listener() -> Json:
    names = _PROTOCOL | {"MODEL": wire.MODEL, "SERVED": wire.SERVED, "PICKED_KEY": wire.PICKED_KEY}
    offer, obey = (
        routing.lua_filter(name, "picking.lua", SIDE=side, **names)
        for name, side in ((_OFFER, "before"), (_OBEY, "after"))
    )
    return listeners.internal_listener(
        PICKING,
        wire.PICKER_PIECE_BYTES,
        rds=listeners.routes_named(PICKING),
        http_filters=[filters.KEEP_NAMES, offer, _relay(), _ask(), obey, filters.ROUTER],
        local_reply_config=picking_reply_config(),
        # This hop may refuse a request that is still arriving. Closing at once would pass for a hang-up.
        delayed_close_timeout="0.05s",
    )


def _relay() -> Json:
    """Envoy keeps what it sends to the processor, and goes on if that dies."""
    relay = _ext_proc(
        _RELAY,
        "relay",
        processing_mode={
            "request_body_mode": "BUFFERED",
            "response_body_mode": "STREAMED",
            "response_trailer_mode": "SEND",
        },
        allow_mode_override=True,
        failure_mode_allow=True,
        message_timeout=f"{wire.BUSY_TIMEOUT_SECONDS}s",
        max_message_timeout=f"{wire.MAX_MESSAGE_TIMEOUT_SECONDS}s",
    )
    return relay | {"disabled": True}


def _ask() -> Json:
    """It is skipped if the processor has asked. Here Envoy runs no timer, and the answer passes through the picker."""
    modes = {"header_mode": "SEND", "body_mode": "FULL_DUPLEX_STREAMED", "trailer_mode": "SEND"}
    ask = _ext_proc(
        _ASK,
        "picker",
        processing_mode={f"{way}_{part}": mode for way in ("request", "response") for part, mode in modes.items()},
        message_timeout=f"{wire.MAX_MESSAGE_TIMEOUT_SECONDS}s",
    )
    # The processor's refusal passes back through this filter, which has not seen the request. So both are marked.
    marked = [filters.has_header(wire.DESTINATION, ".*", of) for of in ("Request", "Response")]
    return filters.skipped_if({"or_matcher": {"predicate": marked}}, ask) | {"disabled": True}


def _ext_proc(name: str, stat_prefix: str, **settings: object) -> Json:
    """Both filters carry the picker's words, so both have the same limits. They are off but on a picker's route."""
    balancer = _PROTOCOL["BALANCER"]
    return extension(
        name,
        "filters.http.ext_proc.v3.ExternalProcessor",
        stat_prefix=stat_prefix,
        grpc_service={"envoy_grpc": {"cluster_name": clusters.PROCESSORS}},
        metadata_options={
            "forwarding_namespaces": {"untyped": [balancer, _PROTOCOL["SUBSET_NAMESPACE"]]},
            "receiving_namespaces": {"untyped": [balancer]},
        },
        forward_rules={"disallowed_headers": {"patterns": [{"prefix": wire.PREFIX}]}},
        mutation_rules={"disallow_expression": {"regex": f"(?i){wire.PREFIX}.*|:path|:status"}},
        route_cache_action="RETAIN",
        **settings,
    )


def _asking(guard: str, picker: Picker, public: Address) -> Json:
    """The settings that turn both filters on for a route."""
    cluster = pickers.cluster_name(guard)
    told = {
        wire.GUARD: guard,
        wire.PICKER: cluster,
        wire.PICKER_SOCKET: pickers.socket_name(public),
        wire.PICKER_TIMEOUT: str(picker.timeout_seconds),
    }
    overrides = {
        _RELAY: {"grpc_initial_metadata": [{"key": key, "value": value} for key, value in told.items()]},
        _ASK: {"grpc_service": {"envoy_grpc": {"cluster_name": cluster, "authority": wire.PICKER_AUTHORITY}}},
    }
    return {name: typed("filters.http.ext_proc.v3.ExtProcPerRoute", overrides=one) for name, one in overrides.items()}


def route_table(plans: Sequence[Plan], public: Address) -> Json:
    changed = routes.direct({"prefix": "/"}, 503, error_body(Code.GUARD_UNAVAILABLE, 503, _CHANGED))
    changed["response_headers_to_add"].append(set_header(wire.ERROR, Code.GUARD_UNAVAILABLE))
    picked = [
        route
        for plan in plans
        if plan.picker
        for route in _routes(plan, _asking(plan.policy.name, plan.picker, public))
    ]
    return {
        "name": PICKING,
        "virtual_hosts": [routes.virtual_host(PICKING, (), ()) | {"routes": [*picked, changed]}],
        "response_headers_to_remove": [wire.RETRY],  # These retries are spent. Only a picker's failure asks for more.
    }


def _routes(plan: Plan, asking: Json) -> Iterator[Json]:
    """The first asks the picker. The second is for a request that it has failed on, or could not read."""
    policy = plan.policy
    of_guard, is_first = (
        {"name": name, "string_match": {"exact": value}}
        for name, value in ((wire.GUARD, policy.name), (wire.ATTEMPT_COUNT, "1"))
    )
    action = {
        "cluster": clusters.cluster_name(policy.name),
        "timeout": "0s",
        "retry_policy": routes.retry_policy(plan.retries),
        "hash_policy": [{"header": {"header_name": wire.CONVERSATION}}],
    }
    helpers = [one for one in offered(plan) if one not in policy.replicas]
    holders = {name: [*held, *helpers] for name in policy.holders if (held := policy.replicas_for(name))}
    for_lua = {
        _OFFER: {"offered": list(offered(plan)), "holders": holders},
        _OBEY: {"host_prefix": f"envoy://{clusters.attempt_listener_of(plan)}/"},
    }
    yield {
        "match": {"safe_regex": {"regex": paths.PICKED}, "headers": [of_guard, is_first]},
        "route": action,
        "metadata": {"filter_metadata": for_lua},
        "typed_per_filter_config": asking,
    }
    yield {"match": {"prefix": "/", "headers": [of_guard]}, "route": action}


def offered(plan: Plan) -> tuple[str, ...]:
    """The picker chooses the prefill and encode workers from the same offer."""
    workers = plan.policy.workers
    return (*plan.policy.replicas, *(workers.prefillers or ()), *workers.encoders)
