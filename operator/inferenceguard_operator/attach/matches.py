"""Which requests a route's rule takes, and which rule wins where two could take the same request."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from inferenceguard_filters.contract.jsontext import Json, as_list, as_objects, as_text
from inferenceguard_operator.attach.base import Binding
from inferenceguard_operator.attach.cluster import (
    GATEWAY,
    HTTP_ROUTE,
    Cluster,
    dig,
    rules_of,
    seniority,
)
from inferenceguard_operator.attach.parents import has_accepted, listeners_of, parent_key

_PATH_TYPES = ("Exact", "PathPrefix", "RegularExpression")
"""In the order of precedence."""


@dataclass(frozen=True, eq=False)
class Match:
    """One match of one rule, for one hostname of one listener."""

    route: Json
    index: int
    rule: Json
    port: object
    host: str
    """A name, or `*` and the end of a name."""
    spec: Json

    @property
    def path_type(self) -> str:
        return as_text(dig(self.spec, "path", "type")) or "PathPrefix"

    @property
    def path(self) -> str:
        path = as_text(dig(self.spec, "path", "value"))
        return path.rstrip("/") if self.path_type == "PathPrefix" else path

    @property
    def headers(self) -> dict[str, str | None]:
        """None stands for a regular expression."""
        method = {":method": self.spec["method"]} if self.spec.get("method") else {}
        return method | {
            as_text(one.get("name")).lower(): one.get("value") if one.get("type") in (None, "Exact") else None
            for one in as_objects(self.spec.get("headers"))
        }

    @property
    def is_plain(self) -> bool:
        """Its host, path and headers say exactly what it takes."""
        has_pattern = self.path_type == "RegularExpression" or None in self.headers.values()
        return not (has_pattern or self.spec.get("queryParams"))

    def is_of(self, binding: Binding) -> bool:
        return self.route is binding.route and self.index in binding.rules

    def may_overlap(self, other: "Match") -> bool:
        """Whether one request could meet both, whatever its port. A regular expression might match anything."""
        theirs = other.headers
        differ = any(value and theirs.get(name) not in (None, value) for name, value in self.headers.items())
        is_unsure = "RegularExpression" in (self.path_type, other.path_type)
        paths = is_unsure or self._takes_path_of(other) or other._takes_path_of(self)
        return paths and not differ and (_takes_host(self.host, other.host) or _takes_host(other.host, self.host))

    def covers(self, other: "Match") -> bool:
        """Whether it takes every request that the other does."""
        same_place = self.port == other.port and _takes_host(self.host, other.host) and self._takes_path_of(other)
        return same_place and self.is_plain and self.headers.items() <= other.headers.items()

    def outranks(self, other: "Match") -> bool:
        return self._rank < other._rank

    @property
    def _rank(self) -> tuple[object, ...]:
        """Gateway API's order of precedence. The smallest wins."""
        host = self.host.startswith("*"), -len(self.host)
        path = _PATH_TYPES.index(self.path_type), -len(self.path)
        rest = not self.spec.get("method"), -len(self.headers), -len(as_list(self.spec.get("queryParams")))
        return *host, *path, *rest, seniority(self.route), self.index

    def _takes_path_of(self, other: "Match") -> bool:
        if self.path_type == "PathPrefix":
            return not self.path or f"{other.path}/".startswith(f"{self.path}/")
        return (self.path_type, self.path) == (other.path_type, other.path)


def on_gateway(cluster: Cluster, namespace: str, name: str) -> list[Match]:
    """Of every route that the Gateway has accepted."""
    gateway = cluster.get(GATEWAY, namespace, name) or {}
    return [
        match
        for route, parent in cluster.derived(_routes_by_parent)["Gateway", namespace, name]
        for listener in listeners_of(gateway, parent)
        for match in _of_route(route, listener)
    ]


def _routes_by_parent(cluster: Cluster) -> dict[tuple[str, str, str], list[tuple[Json, Json]]]:
    found = defaultdict(list)
    for route in cluster.all(HTTP_ROUTE):
        for parent in as_objects(dig(route, "spec", "parentRefs")):
            if has_accepted(route, parent):
                found[parent_key(route, parent)].append((route, parent))
    return found


def _of_route(route: Json, listener: Json) -> Iterator[Match]:
    outer = as_text(listener.get("hostname")) or "*"
    for inner in as_list(dig(route, "spec", "hostnames")) or ["*"]:
        host = inner if _takes_host(outer, inner) else outer
        for index, rule in enumerate(rules_of(route) if _takes_host(inner, host) else ()):
            for spec in as_objects(rule.get("matches")) or [{}]:
                yield Match(route, index, rule, listener.get("port"), host, spec)


def _takes_host(pattern: str, host: str) -> bool:
    return host.endswith(pattern[1:]) if pattern.startswith("*") else host == pattern
