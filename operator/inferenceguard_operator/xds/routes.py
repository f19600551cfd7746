"""Routes: which paths reach an engine, and with which of a guard's settings.

Only inference paths are routed. Engines also serve admin paths that their API key does not cover.
"""

import math
from collections.abc import Sequence

from inferenceguard_filters import dialects
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.xds.clusters import cluster_name
from inferenceguard_operator.xds.local_replies import error_body
from inferenceguard_operator.xds.protos import extension, set_header

_WRITES = {"name": ":method", "string_match": {"safe_regex": {"regex": "POST|PUT"}}}
READS = {"name": ":method", "string_match": {"exact": "GET"}}
_PREFLIGHT = {"name": ":method", "string_match": {"exact": "OPTIONS"}}
_IDLE_MARGIN_SECONDS = 60


def route_config(name: str, virtual_hosts: Sequence[Json]) -> Json:
    return {
        "name": name,
        "virtual_hosts": list(virtual_hosts),
        "ignore_port_in_host_matching": True,
        "response_headers_to_remove": [wire.RETRY],
    }


def virtual_host(name: str, domains: Sequence[str], routes: Sequence[Json]) -> Json:
    return {
        "name": name,
        "domains": list(domains) or ["*"],
        "include_request_attempt_count": True,
        "request_body_buffer_limit": wire.MAX_REQUEST_BYTES,
        "routes": list(routes),
    }


def guard_routes(plan: Plan) -> list[Json]:
    """For a guard that has a host or a port to itself. The last route matches everything."""
    return [
        *body_routes(plan),
        _unjudged(plan, _inference_paths(plan) | {"headers": [_PREFLIGHT]}),
        _unjudged(plan, {"safe_regex": {"regex": "/health|/v1/models(/.*)?"}, "headers": [READS]}),
        no_such_path(),
    ]


def body_routes(plan: Plan) -> list[Json]:
    """The routes whose requests may name a model."""
    extra = (_unjudged(plan, {"path": path}) for path in plan.extra_paths)
    return [_judged(plan, _inference_paths(plan) | {"headers": [_WRITES]}), *extra]


def no_such_path() -> Json:
    message = "No such route. Inference paths take POST. Add other paths to backend.extraPaths."
    return refusal({"prefix": "/"}, Code.PATH_NOT_FOUND, message)


def _inference_paths(plan: Plan) -> Json:
    return {"safe_regex": {"regex": dialects.routed_paths(plan.policy.model.engine)}}


def _judged(plan: Plan, match: Json) -> Json:
    policy = plan.policy
    previous_hosts = extension(
        "envoy.retry_host_predicates.previous_hosts", "retry.host.previous_hosts.v3.PreviousHostsPredicate"
    )
    retry = {
        "retry_on": "retriable-headers,reset",
        "retriable_headers": [{"name": wire.RETRY, "present_match": True}],
        "num_retries": plan.retries,
        "retry_host_predicate": [previous_hosts],
        "host_selection_retry_max_attempts": 5,
        "retry_back_off": {"base_interval": "0.005s"},
    }
    route = _route(plan, match, "closed" if policy.fail_closed else "open")
    route["route"]["retry_policy"] = retry
    route["request_headers_to_add"].append(set_header(wire.GUARD, policy.name))
    return route


def _unjudged(plan: Plan, match: Json) -> Json:
    return _route(plan, match, "off")


def _route(plan: Plan, match: Json, judge: str) -> Json:
    # The processor keeps the deadlines. Envoy's own only frees a stream that the processor is not watching.
    responses = plan.policy.responses
    longest = max(responses.timeout_seconds, responses.first_output_timeout_seconds, responses.idle_timeout_seconds)
    idle_timeout = f"{math.ceil(longest) + _IDLE_MARGIN_SECONDS}s"
    return {
        "match": match,
        "route": {"cluster": cluster_name(plan.policy.name), "timeout": "0s", "idle_timeout": idle_timeout},
        "request_headers_to_add": [set_header(wire.JUDGE, judge)],
    }


def refusal(match: Json, code: Code, message: str) -> Json:
    route = direct(match, 404, error_body(code, 404, message))
    route["response_headers_to_add"].append(set_header(wire.ERROR, code))
    return route


def direct(match: Json, status: int, body: str) -> Json:
    return {
        "match": match,
        "direct_response": {"status": status, "body": {"inline_string": body}},
        "response_headers_to_add": [set_header("content-type", "application/json")],
    }
