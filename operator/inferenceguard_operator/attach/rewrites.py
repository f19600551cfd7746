"""The paths that a route rewrites. Envoy rewrites a path in its router, so the processor sees only the caller's."""

from collections.abc import Iterable, Iterator

from inferenceguard_filters.contract.jsontext import Json, as_objects, as_text
from inferenceguard_operator.attach.base import Binding
from inferenceguard_operator.attach.cluster import dig


def rewrites_of(bindings: Iterable[Binding]) -> dict[str, str]:
    """Each path prefix that a `URLRewrite` filter replaces, with what the engine gets in its place."""
    return dict(pair for binding in bindings for rule in binding.rules.values() for pair in _of_rule(rule))


def _of_rule(rule: Json) -> Iterator[tuple[str, str]]:
    for one in as_objects(rule.get("filters")):
        change = dig(one, "urlRewrite", "path")
        replacement = dig(change, "replaceFullPath") or dig(change, "replacePrefixMatch")
        if replacement is None:
            continue
        # A rule with no matches takes every path.
        for match in as_objects(rule.get("matches")) or [{}]:
            if dig(match, "path", "type") != "RegularExpression":
                yield as_text(dig(match, "path", "value")).rstrip("/"), as_text(replacement).rstrip("/")
