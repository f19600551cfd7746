"""Reading Gateway API objects, and the policies that attach to them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from inferenceguard_filters.contract.jsontext import Json, as_list, as_object, as_objects, as_text
from inferenceguard_operator.workloads.selectors import selects

GATEWAY_API = "gateway.networking.k8s.io"

T = TypeVar("T")


@dataclass(frozen=True)
class Kind:
    group: str
    version: str
    name: str
    plural: str

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}"


HTTP_ROUTE = Kind(GATEWAY_API, "v1", "HTTPRoute", "httproutes")
GATEWAY = Kind(GATEWAY_API, "v1", "Gateway", "gateways")
GATEWAY_CLASS = Kind(GATEWAY_API, "v1", "GatewayClass", "gatewayclasses")
REFERENCE_GRANT = Kind(GATEWAY_API, "v1beta1", "ReferenceGrant", "referencegrants")
GUARD = Kind("inferenceguard.io", "v1alpha1", "InferenceGuard", "inferenceguards")


def dig(value: Any, *path: str) -> Any:
    for key in path:
        value = as_object(value).get(key)
    return value


def name_of(thing: Json) -> str:
    return as_text(dig(thing, "metadata", "name"))


def namespace_of(thing: Json) -> str:
    return as_text(dig(thing, "metadata", "namespace"))


def title(thing: Json) -> str:
    return f"{thing['kind']} {namespace_of(thing)}/{name_of(thing)}"


def seniority(thing: Json) -> tuple[str, str, str]:
    """Gateway API's order for conflicts: the smallest wins. What has not been created yet comes last."""
    return as_text(dig(thing, "metadata", "creationTimestamp")) or "~", namespace_of(thing), name_of(thing)


def rules_of(route: Json) -> list[Json]:
    return as_objects(dig(route, "spec", "rules"))


def why_refused(ancestor: Json) -> str | None:
    """What a controller says against a policy, in one entry of its `status.ancestors`."""
    # kgateway accepts a policy that another has displaced, and then calls it overridden.
    against = (one for one in as_objects(ancestor.get("conditions")) if one.get("status") == "False")
    refusals = (one for one in against if one.get("type") == "Accepted" or one.get("reason") == "Overridden")
    return next((as_text(one.get("message")) for one in refusals), None)


class UnlistedError(Exception):
    """A failed listing is not an empty one."""


class Cluster:
    def __init__(self, objects: Iterable[Json], unlisted: Mapping[Kind, str] | None = None) -> None:
        self.unlisted = unlisted or {}
        """Why not, for each kind that could not be listed."""
        self._derived: dict[object, object] = {}
        self._by_kind: dict[tuple[str, str], dict[tuple[str, str], Json]] = defaultdict(dict)
        for thing in sorted(objects, key=seniority):
            group = as_text(thing.get("apiVersion")).partition("/")[0]
            self._by_kind[group, as_text(thing.get("kind"))][namespace_of(thing), name_of(thing)] = thing

    def all(self, kind: Kind) -> list[Json]:
        """Oldest first."""
        return list(self._listed(kind.group, kind.name).values())

    def last_seen(self, kind: Kind) -> list[Json]:
        return list(self._by_kind[kind.group, kind.name].values())

    def get(self, kind: Kind, namespace: str, name: str) -> Json | None:
        return self._listed(kind.group, kind.name).get((namespace, name))

    def current(self, wanted: Json) -> Json | None:
        group = wanted["apiVersion"].partition("/")[0]
        return self._listed(group, wanted["kind"]).get((namespace_of(wanted), name_of(wanted)))

    def derived(self, derive: Callable[..., T], *arguments: object) -> T:
        """`derive(self, *arguments)`, worked out once, so that each guard need not go through every object."""
        if (key := (derive, arguments)) not in self._derived:
            self._derived[key] = derive(self, *arguments)
        return cast(T, self._derived[key])

    def _listed(self, group: str, name: str) -> dict[tuple[str, str], Json]:
        for kind, why in self.unlisted.items():
            if (kind.group, kind.name) == (group, name):
                raise UnlistedError(f"Cannot list {kind.plural}.{group}: {why}")
        return self._by_kind[group, name]


def sections_targeted(policy: Json, target: Json) -> set[str | None]:
    """The rules or listeners of `target` that `policy` names or selects. None stands for the whole of it."""
    spec, local = as_object(policy.get("spec")), namespace_of(policy) == namespace_of(target)
    references = as_objects([spec.get("targetRef"), *as_list(spec.get("targetRefs"))])
    found = [reference for reference in references if local and reference.get("name") == name_of(target)]
    for selector in as_objects(spec.get("targetSelectors")):
        in_reach = local or dig(selector, "namespaces", "from") not in (None, "Same")
        if in_reach and selects(selector, as_object(dig(target, "metadata", "labels"))):
            found.append(selector)
    return {one.get("sectionName") for one in found if one.get("kind") == target["kind"]}
