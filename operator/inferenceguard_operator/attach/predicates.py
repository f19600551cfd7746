"""A rule's matches as a predicate of Envoy's matcher API."""

import json
from collections.abc import Iterable, Iterator, Sequence

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.attach.matches import Match
from inferenceguard_operator.xds.protos import extension


def taken_by(own: Sequence[Match], rivals: Sequence[Match]) -> Json:
    """Holds for a request that went to one of `own`, given that it went either there or to a rival."""
    return _joined("or_matcher", (_joined("and_matcher", _wins(one, rivals)) for one in own))


def can_tell_apart(one: Match, other: Match) -> bool:
    return not one.may_overlap(other) or (one.is_plain and other.is_plain and one.port == other.port)


def _wins(match: Match, rivals: Sequence[Match]) -> Iterator[Json]:
    yield from _conditions(match)
    for rival in rivals:
        if rival.may_overlap(match) and rival.outranks(match) and can_tell_apart(match, rival):
            yield {"not_matcher": _joined("and_matcher", _conditions(rival))}


def _conditions(match: Match) -> Iterator[Json]:
    """What a regular expression or a query asks for is left out."""
    path, end = match.path, match.host.removeprefix("*")
    if match.path_type == "RegularExpression" or not path:
        yield _header(":path", {"prefix": "/"})
    else:
        below = [{"prefix": f"{path}/"}] if match.path_type == "PathPrefix" else []
        yield _header(":path", {"exact": path}, {"prefix": f"{path}?"}, *below)
    if end:
        bare, with_port = ("exact", "prefix") if end == match.host else ("suffix", "contains")
        yield _header(":authority", {bare: end, "ignore_case": True}, {with_port: f"{end}:", "ignore_case": True})
    yield from (_header(name, {"exact": value}) for name, value in match.headers.items() if value is not None)


def _header(name: str, *choices: Json) -> Json:
    header = extension("header", "envoy.type.matcher.v3.HttpRequestHeaderMatchInput", header_name=name)
    return _joined("or_matcher", ({"single_predicate": {"input": header, "value_match": one}} for one in choices))


def _joined(operator: str, predicates: Iterable[Json]) -> Json:
    """Envoy refuses a list of one."""
    first, *rest = {json.dumps(one): one for one in predicates}.values()
    return {operator: {"predicate": [first, *rest]}} if rest else first
