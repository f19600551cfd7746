"""Routes: which paths reach an engine, and with which of a guard's settings.

Only listed paths are routed, because engines also serve admin paths that their API key does not cover.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from inferenceguard_filters import dialects
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.dialects import paths
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.xds import routing, tls
from inferenceguard_operator.xds.clusters import PICKING, cluster_name, search_cluster_name
from inferenceguard_operator.xds.error_body import error_body
from inferenceguard_operator.xds.protos import extension, set_header

READS = "GET|HEAD"
WRITES = "POST|PUT"

_IDLE_MARGIN_SECONDS = 60
_MAX_REPLICAS_ASKED = 32
_ESCAPED_SLASH = "%2f|%5c"
_NO_SUCH_PATH = "No such route for this method. Admin routes are closed. Add a path to backend.extraPaths to open it."
_NO_WEBSOCKET = "No WebSocket is open on this route. Add its path to backend.extraPaths to open it."
_IS_UPGRADE = {"name": "upgrade", "present_match": True}
_ON_OUR_HEADER: Json = {
    "retry_on": "retriable-headers",
    "retriable_headers": [{"name": wire.RETRY, "present_match": True}],
    "retry_back_off": {"base_interval": "0.005s"},
}
_UNCOUNTED = (
    "This guard limits tokens, and cannot count them on this route. Use an OpenAI route, or add this path to "
    "backend.extraPaths to open it without limits."
)


def route_config(name: str, virtual_hosts: Sequence[Json]) -> Json:
    return {
        "name": name,
        "virtual_hosts": list(virtual_hosts),
        "ignore_port_in_host_matching": True,
        "response_headers_to_remove": [wire.RETRY, wire.UNSURE, wire.SERVED],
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
        *_websockets(plan),
        *body_routes(plan),
        _route(plan, matching(dialects.routed_paths(engine), "OPTIONS")),
        _route(plan, matching("|".join(reads), f"{READS}|OPTIONS"), retry_policy=retry_policy(plan.retries)),
        *_with_fallback(plan, _search, matching(paths.STORED, f"{READS}|DELETE|OPTIONS")),
        *_with_fallback(plan, _search, matching(paths.CANCEL, "POST|OPTIONS")),
        no_such_path(),
    ]


def body_routes(plan: Plan) -> Iterator[Json]:
    """The routes whose requests may name a model. Judged paths come first, so that no prefix can exempt them."""
    policy = plan.policy
    follows_on = matching(paths.RESPONSES, WRITES) | {"dynamic_metadata": [routing.NAMES_A_STORED_RESPONSE]}
    yield from _with_fallback(plan, _search, follows_on, judged=True)
    engine = policy.model.engine
    if plan.fallback:
        of_both = matching(dialects.routed_paths(engine, plan.fallback.policy.model.engine), WRITES)
        yield from _with_fallback(plan, _balanced, of_both, judged=True)
    yield _balanced(plan, matching(dialects.routed_paths(engine), WRITES), _judge(plan))
    for match in _extra_paths(plan):
        yield _route(plan, match)
    if _limits_tokens(plan):
        yield refusal(matching(paths.UNCOUNTED, WRITES), Code.PATH_NOT_FOUND, _UNCOUNTED)
    yield _balanced(plan, matching(paths.UNJUDGED_WRITES, f"{WRITES}|OPTIONS"))


def _websockets(plan: Plan) -> Iterator[Json]:
    """They pass unjudged, and the engine says whether it serves one. No later route may get an upgrade."""
    handshake = {"headers": [method("GET"), _IS_UPGRADE]}
    of_text = _regex(dialects.routed_paths(plan.policy.model.engine)) | handshake
    for match in (_regex(paths.REALTIME), *_extra_paths(plan)):
        yield _route(plan, match | handshake)
    yield refusal(of_text, Code.PATH_NOT_FOUND, _UNCOUNTED) if _limits_tokens(plan) else _route(plan, of_text)
    yield refusal({"prefix": "/", "headers": [_IS_UPGRADE]}, Code.PATH_NOT_FOUND, _NO_WEBSOCKET)


def _extra_paths(plan: Plan) -> list[Json]:
    return [{"prefix": path.removesuffix("*")} if path.endswith("*") else {"path": path} for path in plan.extra_paths]


def _limits_tokens(plan: Plan) -> bool:
    return plan.policy.enforce and bool(plan.policy.quotas or plan.policy.budget.max_output_tokens)


def no_such_path() -> Json:
    return refusal({"prefix": "/"}, Code.PATH_NOT_FOUND, _NO_SUCH_PATH)


def matching(path: str, methods: str) -> Json:
    """Both are regular expressions."""
    return _regex(path) | {"headers": [method(methods)]}


def method(methods: str) -> Json:
    return {"name": ":method", "string_match": _regex(methods)}


def _regex(pattern: str) -> Json:
    return {"safe_regex": {"regex": pattern}}


def retry_policy(retries: int) -> Json:
    previous_hosts = extension(
        "envoy.retry_host_predicates.previous_hosts", "retry.host.previous_hosts.v3.PreviousHostsPredicate"
    )
    return _ON_OUR_HEADER | {
        "retry_on": "retriable-headers,reset",
        "num_retries": retries,
        "retry_host_predicate": [previous_hosts],
        "host_selection_retry_max_attempts": 40,
    }


def _judge(*plans: Plan) -> str:
    return "closed" if any(plan.policy.fail_closed for plan in plans) else "open"


def _with_fallback(
    plan: Plan, make: Callable[[Plan, Json, str], Json], match: Json, *, judged: bool = False
) -> Iterator[Json]:
    """A failure becomes a redirect that Envoy follows to the first route. That one follows none, so no chain forms."""
    first, guard = make(plan, match, _judge(plan) if judged else "off"), plan.policy.name
    if other := plan.fallback:
        marked = match | {"headers": [*match["headers"], {"name": wire.FALLBACK, "present_match": True}]}
        away = make(other, match if plan.is_down else marked, _judge(plan, other) if judged else "off")
        away["request_headers_to_add"].append(set_header(wire.FALLBACK_FROM, guard))
        if plan.is_down and (plan.policy.replicas or plan.policy.health.has_lost_replica):
            away["request_headers_to_add"].append(set_header(wire.UNSURE, "1"))
        yield routing.wishing(away, routing.falling_back(plan, other)) | {
            "name": f"fallback/{guard}",
            "request_headers_to_remove": [wire.FALLBACK_TO],
            "response_headers_to_add": [set_header(wire.FALLBACK, other.policy.name.partition("/")[2])],
        }
        only_there = extension(
            "envoy.internal_redirect_predicates.allow_listed_routes",
            "internal_redirect.allow_listed_routes.v3.AllowListedRoutesConfig",
            allowed_route_names=[f"fallback/{guard}"],
        )
        first["request_headers_to_add"].append(set_header(wire.FALLBACK_TO, other.policy.name))
        first["route"]["internal_redirect_policy"] = {
            "redirect_response_codes": [wire.FALLBACK_STATUS],
            "response_headers_to_copy": [wire.FALLBACK, wire.UNSURE],
            "allow_cross_scheme_redirect": True,
            "predicates": [only_there],
        }
    yield first


def _balanced(plan: Plan, match: Json, judge: str = "off") -> Json:
    """With no replica to offer, a picker is not asked, so that the request counts as demand and gets our own error."""
    settings: Json = {"retry_policy": retry_policy(plan.retries), "hash_policy": routing.HASH_POLICY}
    if plan.picker and plan.policy.replicas and judge != "off":
        past_the_picker = _ON_OUR_HEADER | {"num_retries": int(plan.picker.fails_open)}
        settings = {"cluster": PICKING, "retry_policy": past_the_picker}
    return routing.wishing(_route(plan, match, judge, **settings), routing.reading_the_body(plan))


def _search(plan: Plan, match: Json, judge: str) -> Json:
    """A stored result is on one replica, so each is asked in turn. search.lua says when to go on.

    The count is rounded up to a power of two, so that the routes seldom change when a pool is scaled.
    """
    replicas = min(1 << max(len(plan.policy.replicas) - 1, 0).bit_length(), _MAX_REPLICAS_ASKED)
    retry = retry_policy(replicas - 1) | {"retry_back_off": {"base_interval": "0.001s", "max_interval": "0.001s"}}
    route = _route(plan, match, judge, retry_policy=retry, cluster=search_cluster_name(plan.policy.name))
    marks = (wire.SEARCH, wire.UNSURE) if plan.policy.health.has_lost_replica else (wire.SEARCH,)
    route["request_headers_to_add"] += [set_header(mark, "1") for mark in marks]
    return route


def _route(plan: Plan, match: Json, judge: str = "off", **settings: object) -> Json:
    # The processor keeps the deadlines. Envoy's own only frees a stream that the processor is not watching.
    name, responses = plan.policy.name, plan.policy.responses
    longest = max(responses.timeout_seconds, responses.first_output_timeout_seconds, responses.idle_timeout_seconds)
    longest += plan.picker.timeout_seconds if plan.picker else 0
    idle_timeout = f"{math.ceil(longest) + _IDLE_MARGIN_SECONDS}s"
    headers = {wire.JUDGE: judge, wire.GUARD: name}
    if responses.checks.get(Code.INCOMPLETE_RESPONSE, Action.ENFORCE) is Action.ENFORCE:
        headers[wire.REPEAT] = "1"
    if plan.policy.tls and plan.policy.tls.hosts:
        headers[wire.HOSTS] = tls.hosts_header(plan.policy.tls)
    return {
        "match": match,
        "route": {"cluster": cluster_name(name), "timeout": "0s", "idle_timeout": idle_timeout, **settings},
        "request_headers_to_add": [set_header(*header) for header in headers.items()],
    }


def refusal(match: Json, code: Code, message: str, status: int = 404) -> Json:
    route = direct(match, status, error_body(code, status, message))
    route["response_headers_to_add"].append(set_header(wire.ERROR, code))
    return route


def direct(match: Json, status: int, body: str) -> Json:
    return {
        "match": match,
        "direct_response": {"status": status, "body": {"inline_string": body}},
        "response_headers_to_add": [set_header("content-type", "application/json")],
    }
