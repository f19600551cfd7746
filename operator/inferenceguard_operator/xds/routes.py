"""Routes: which paths reach an engine, and with which of a guard's settings.

Only listed paths are routed, because engines also serve admin paths that their API key does not cover.
"""

import json
import math
from collections.abc import Iterator, Sequence

from inferenceguard_filters import dialects
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.dialects import paths
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.xds import routing
from inferenceguard_operator.xds.clusters import cluster_name, search_cluster_name
from inferenceguard_operator.xds.local_replies import error_body
from inferenceguard_operator.xds.protos import extension, set_header

READS = "GET|HEAD"
WRITES = "POST|PUT"
WEBSOCKET = {"upgrade_type": "websocket"}

_IDLE_MARGIN_SECONDS = 60
_MAX_REPLICAS_ASKED = 32
_ESCAPED_SLASH = "%2f|%5c"
_NO_SUCH_PATH = "No such route for this method. Admin routes are closed. Add a path to backend.extraPaths to open it."
_UNCOUNTED = (
    "This guard limits tokens, and cannot count them on this route. Use an OpenAI route, or add this path to "
    "backend.extraPaths to open it without limits."
)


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
        "routes": [*_disguised_paths(), *routes],
    }


def _disguised_paths() -> Iterator[Json]:
    """Engines decode an escaped slash and Envoy does not, so the two could take one path for different routes.

    Only a model's name may hold one, as in `GET /v1/models/org%2Fname`, and never next to `..`.
    """
    message = "The path has an escaped slash outside a model's name. Send a plain slash."
    of_a_model = {"name": ":path", "string_match": _regex("(/openai)?/v1/models/.*")}
    elsewhere = _regex(f"(?i).*({_ESCAPED_SLASH}).*") | {"headers": [of_a_model | {"invert_match": True}]}
    slash = f"(/|{_ESCAPED_SLASH})"
    for match in (elsewhere, _regex(rf"(?i).*{slash}(\.|%2e){{2}}({slash}.*)?")):
        yield refusal(match, Code.PATH_NOT_FOUND, message)


def guard_routes(plan: Plan) -> list[Json]:
    """For a guard that has a host or a port to itself. The last route matches everything."""
    engine = plan.policy.model.engine
    # On DJL, `/models` is the management API.
    reads = [paths.HEALTH, paths.DESCRIPTIONS, *(["/models"] if engine is Engine.LLAMA_CPP else [])]
    return [
        *body_routes(plan),
        _route(plan, matching(dialects.routed_paths(engine), "OPTIONS")),
        _route(plan, matching("|".join(reads), f"{READS}|OPTIONS"), retry_policy=_retry(plan.retries)),
        _search(plan, matching(paths.STORED, f"{READS}|DELETE|OPTIONS")),
        _search(plan, matching(paths.CANCEL, "POST|OPTIONS")),
        _route(plan, matching(paths.REALTIME, "GET"), upgrade_configs=[WEBSOCKET]),
        no_such_path(),
    ]


def body_routes(plan: Plan) -> Iterator[Json]:
    """The routes whose requests may name a model. Judged paths come first, so that no prefix can exempt them."""
    policy = plan.policy
    follows_on = matching(paths.RESPONSES, WRITES) | {"dynamic_metadata": [routing.NAMES_A_STORED_RESPONSE]}
    yield _search(plan, follows_on, _judge(plan))
    if plan.fallback:
        yield from _with_fallback(plan, plan.fallback)
    yield _balanced(plan, matching(dialects.routed_paths(policy.model.engine), WRITES), _judge(plan))
    for path in plan.extra_paths:
        yield _route(plan, {"prefix": path.removesuffix("*")} if path.endswith("*") else {"path": path})
    if policy.enforce and (policy.quotas or policy.budget.max_output_tokens):
        yield refusal(matching(paths.UNCOUNTED, WRITES), Code.PATH_NOT_FOUND, _UNCOUNTED)
    yield _balanced(plan, matching(paths.UNJUDGED_WRITES, f"{WRITES}|OPTIONS"))


def no_such_path() -> Json:
    return refusal({"prefix": "/"}, Code.PATH_NOT_FOUND, _NO_SUCH_PATH)


def matching(path: str, methods: str) -> Json:
    """Both are regular expressions."""
    return _regex(path) | {"headers": [method(methods)]}


def method(methods: str) -> Json:
    return {"name": ":method", "string_match": _regex(methods)}


def _regex(pattern: str) -> Json:
    return {"safe_regex": {"regex": pattern}}


def _retry(retries: int) -> Json:
    previous_hosts = extension(
        "envoy.retry_host_predicates.previous_hosts", "retry.host.previous_hosts.v3.PreviousHostsPredicate"
    )
    return {
        "retry_on": "retriable-headers,reset",
        "retriable_headers": [{"name": wire.RETRY, "present_match": True}],
        "num_retries": retries,
        "retry_host_predicate": [previous_hosts],
        "host_selection_retry_max_attempts": 40,
        "retry_back_off": {"base_interval": "0.005s"},
    }


def _judge(*plans: Plan) -> str:
    return "closed" if any(plan.policy.fail_closed for plan in plans) else "open"


def _with_fallback(plan: Plan, other: Plan) -> Iterator[Json]:
    """A failure becomes a redirect that Envoy follows to the first route. That one follows none, so no chain forms."""
    guard, theirs = plan.policy.name, other.policy
    judged = matching(dialects.routed_paths(plan.policy.model.engine, theirs.model.engine), WRITES)
    marked = judged | {"headers": [*judged["headers"], {"name": wire.FALLBACK, "present_match": True}]}
    rename = {"model": json.dumps(theirs.model.names[0])[1:-1]} if theirs.model.names else {}
    away = _balanced(other, judged if plan.is_down else marked, _judge(plan, other), **rename)
    away["request_headers_to_add"].append(set_header(wire.FALLBACK_FROM, guard))
    yield away | {
        "name": f"fallback/{guard}",
        "request_headers_to_remove": [wire.FALLBACK_TO],
        "response_headers_to_add": [set_header(wire.FALLBACK, theirs.name.partition("/")[2])],
    }
    only_there = extension(
        "envoy.internal_redirect_predicates.allow_listed_routes",
        "internal_redirect.allow_listed_routes.v3.AllowListedRoutesConfig",
        allowed_route_names=[f"fallback/{guard}"],
    )
    first = _balanced(plan, judged, _judge(plan))
    first["request_headers_to_add"].append(set_header(wire.FALLBACK_TO, theirs.name))
    first["route"]["internal_redirect_policy"] = {
        "redirect_response_codes": [wire.FALLBACK_STATUS],
        "response_headers_to_copy": [wire.FALLBACK],
        "allow_cross_scheme_redirect": True,
        "predicates": [only_there],
    }
    yield first


def _balanced(plan: Plan, match: Json, judge: str = "off", **wishes: str) -> Json:
    route = _route(plan, match, judge, retry_policy=_retry(plan.retries), hash_policy=routing.HASH_POLICY)
    return route | routing.reading_the_body(plan, **wishes)


def _search(plan: Plan, match: Json, judge: str = "off") -> Json:
    """A stored result is on one replica, so a 404 is tried on the others. A fault is not: it would become their 404.

    The count is rounded up to a power of two, so that the routes seldom change when a pool is scaled.
    """
    replicas = min(1 << max(len(plan.policy.replicas) - 1, 0).bit_length(), _MAX_REPLICAS_ASKED)
    retry = _retry(replicas - 1) | {
        "retry_on": "retriable-headers,retriable-status-codes",
        "retriable_headers": [{"name": wire.ERROR, "string_match": {"exact": Code.NO_HEALTHY_REPLICA}}],
        "retriable_status_codes": [404],
        "retry_back_off": {"base_interval": "0.001s", "max_interval": "0.001s"},
    }
    route = _route(plan, match, judge, retry_policy=retry, cluster=search_cluster_name(plan.policy.name))
    route["request_headers_to_add"].append(set_header(wire.SEARCH, "1"))
    return route


def _route(plan: Plan, match: Json, judge: str = "off", **settings: object) -> Json:
    # The processor keeps the deadlines. Envoy's own only frees a stream that the processor is not watching.
    name, responses = plan.policy.name, plan.policy.responses
    longest = max(responses.timeout_seconds, responses.first_output_timeout_seconds, responses.idle_timeout_seconds)
    idle_timeout = f"{math.ceil(longest) + _IDLE_MARGIN_SECONDS}s"
    return {
        "match": match,
        "route": {"cluster": cluster_name(name), "timeout": "0s", "idle_timeout": idle_timeout, **settings},
        "request_headers_to_add": [set_header(wire.JUDGE, judge), set_header(wire.GUARD, name)],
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
