"""How a request chooses its replica. It is Envoy's choice, so it works while the processor is down."""

import functools
import json
from importlib import resources

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.spec import Routing
from inferenceguard_operator.xds.error_body import error_body
from inferenceguard_operator.xds.protos import extension

NAMES_A_STORED_RESPONSE = {
    "filter": wire.METADATA_NAMESPACE,
    "path": [{"key": "stored"}],
    "value": {"bool_match": True},
}
"""Matches a request that has a `previous_response_id`, or that Envoy cannot read."""

_FILTER = "inferenceguard.routing"
_AFFINITY_KEY = "inferenceguard.affinity"
HASH_POLICY = [{"filter_state": {"key": _AFFINITY_KEY}}]
_MAX_LOAD_PERCENT = 150
"""A replica with this much of the mean load spills over. At 125, some turns of a quiet pool lost their cache."""
_TABLE_SIZE = 10_007
"""A prime. It spreads 100 replicas to within 1%, and is six times quicker to build than Envoy's default."""
_UNAVAILABLE = "No replica that answered has this result, and one that may have it cannot answer now. Try again."


def routing_filter() -> Json:
    return lua_filter(
        _FILTER,
        "routing.lua",
        AFFINITY_KEY=_AFFINITY_KEY,
        CONVERSATION_HEADER=wire.CONVERSATION,
        MODEL_HEADER=wire.MODEL,
        KEY_HEADERS=" ".join(wire.KEY_HEADERS),
        SWAPPED=wire.SWAPPED,
    )


def search_filter() -> Json:
    names = ("ERROR", "FALLBACK", "FALLBACK_STATUS", "FALLBACK_TO", "NO_SEARCH", "RETRY", "SHOULD_RETRY", "UNSURE")
    return lua_filter(
        "inferenceguard.search",
        "search.lua",
        UNAVAILABLE_CODE=Code.NO_HEALTHY_REPLICA,
        UNAVAILABLE_BODY=error_body(Code.NO_HEALTHY_REPLICA, 503, _UNAVAILABLE),
        **{name: str(getattr(wire, name)) for name in names},
    )


def lua_filter(name: str, file: str, **constants: str) -> Json:
    constants |= {"NAMESPACE": wire.METADATA_NAMESPACE}
    source = "".join(f"local {name} = {json.dumps(value)}\n" for name, value in constants.items())
    return extension(name, "filters.http.lua.v3.Lua", default_source_code={"inline_string": source + _read(file)})


@functools.cache
def _read(file: str) -> str:
    return resources.files(__package__).joinpath(file).read_text()


def reading_the_body(plan: Plan) -> Json:
    """Wishes that have the filter read a route's requests."""
    wishes = {"reads_body": True, "affinity": plan.routing is Routing.AFFINITY}
    return wishes | ({"names_model": True} if plan.picker else {})


def falling_back(plan: Plan, other: Plan) -> Json:
    """Wishes that give a request the other guard's model name, and its API key in place of this guard's."""
    names, ours, theirs = other.policy.model.names, plan.policy.api_key, other.policy.api_key
    wishes = {"model": json.dumps(names[0])[1:-1]} if names else {}
    return wishes | ({"key": ours, "new_key": theirs} if ours and theirs and ours != theirs else {})


def wishing(route: Json, wishes: Json) -> Json:
    """The route, with more wishes for the filter."""
    before = route.get("metadata", {}).get("filter_metadata", {}).get(_FILTER, {})
    return route | {"metadata": {"filter_metadata": {_FILTER: before | wishes}}}


def balancing(plan: Plan) -> Json:
    """A cluster's policy. Each layer hands on what it does not decide: a picker's list, an adapter's holders, the rest.

    The last is never least-request, which favours a replica that fails fast.
    """
    policy = _policy("round_robin", "RoundRobin")
    if plan.routing is Routing.AFFINITY:
        bound = {"hash_balance_factor": _MAX_LOAD_PERCENT}
        policy = _policy("maglev", "Maglev", table_size=_TABLE_SIZE, consistent_hashing_lb_config=bound)
    if plan.policy.holders:
        by_model = {"subset_selectors": [{"keys": ["model"]}], "list_as_any": True, "fallback_policy": "ANY_ENDPOINT"}
        policy = _policy("subset", "Subset", subset_lb_policy=policy, **by_model)
    if plan.picker:
        picked = {"metadata": {"key": wire.METADATA_NAMESPACE, "path": [{"key": wire.PICKED_KEY}]}}
        policy = _policy("override_host", "OverrideHost", override_host_sources=[picked], fallback_policy=policy)
    return policy


def _policy(name: str, type_name: str, **fields: object) -> Json:
    package = f"load_balancing_policies.{name}"
    policy = extension(f"envoy.{package}", f"{package}.v3.{type_name}", **fields)
    return {"policies": [{"typed_extension_config": policy}]}


def endpoint_metadata(plan: Plan, replica: str) -> Json:
    """A name that every replica serves is in no subset, so it may go to any."""
    names = [name for name, holders in plan.policy.holders.items() if replica in holders]
    return {"envoy.lb": {"model": names}} if names else {}
