"""How a request chooses its replica. All of it is Envoy's, so it works while the processor is down."""

from importlib import resources

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.spec import Routing
from inferenceguard_operator.xds.protos import extension

NAMES_A_STORED_RESPONSE = {
    "filter": wire.METADATA_NAMESPACE,
    "path": [{"key": "stored"}],
    "value": {"bool_match": True},
}
"""Matches a request that has a `previous_response_id`."""

_FILTER = "inferenceguard.routing"
_AFFINITY_KEY = "inferenceguard.affinity"
HASH_POLICY = [{"filter_state": {"key": _AFFINITY_KEY}}]
_MAX_LOAD_PERCENT = 150
"""A replica with this much of the mean load spills over. At 125, some turns of a quiet pool lost their cache."""
_TABLE_SIZE = 10_007
"""A prime. It spreads 100 replicas to within 1%, and is six times quicker to build than Envoy's default."""


def routing_filter() -> Json:
    constants = {
        "NAMESPACE": wire.METADATA_NAMESPACE,
        "AFFINITY_KEY": _AFFINITY_KEY,
        "CONVERSATION_HEADER": wire.CONVERSATION,
    }
    source = "".join(f'local {name} = "{value}"\n' for name, value in constants.items())
    source += resources.files(__package__).joinpath("routing.lua").read_text()
    return extension(_FILTER, "filters.http.lua.v3.Lua", default_source_code={"inline_string": source})


def reading_the_body(plan: Plan, **wishes: object) -> Json:
    """Added to a route, it has the filter read that route's requests."""
    wishes |= {"reads_body": True, "affinity": plan.routing is Routing.AFFINITY}
    return {"metadata": {"filter_metadata": {_FILTER: wishes}}}


def balancing(plan: Plan) -> Json:
    """A cluster's settings. Neither policy is least-request, which favours a replica that fails fast."""
    settings: Json = {"lb_policy": "ROUND_ROBIN"}
    if plan.routing is Routing.AFFINITY:
        settings = {
            "lb_policy": "MAGLEV",
            "maglev_lb_config": {"table_size": _TABLE_SIZE},
            "common_lb_config": {"consistent_hashing_lb_config": {"hash_balance_factor": _MAX_LOAD_PERCENT}},
        }
    subsets = {"subset_selectors": [{"keys": ["model"]}], "list_as_any": True, "fallback_policy": "ANY_ENDPOINT"}
    return settings | ({"lb_subset_config": subsets} if plan.holders else {})


def endpoint_metadata(plan: Plan, replica: str) -> Json:
    """A name that every replica serves is in no subset, so it may go to any."""
    names = [name for name, holders in plan.holders.items() if replica in holders]
    return {"envoy.lb": {"model": names}} if names else {}
