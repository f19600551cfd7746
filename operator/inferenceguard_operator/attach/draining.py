"""Keeps a gateway's way to the processors after its guard has left, until the answers under way have ended.

Envoy Gateway has a cluster for the processors only while our policy is on one of its routes. Envoy resets the open
calls of a cluster that is removed, and an answer that is being judged cannot go on without its call. So the policy
stays for the Gateway's own drain time, and the processors pass the target's new requests without holding a call.

Istio can be set to do the same, and the NetworkPolicy must not close early either. There the EnvoyFilter stays, with no
patches, so new requests make no call.

Nothing is stored: a new operator finds the policy, and starts the drain again.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from inferenceguard_filters.contract.jsontext import Json, as_objects, as_text
from inferenceguard_operator.attach import changes
from inferenceguard_operator.attach.base import Binding, is_ours
from inferenceguard_operator.attach.cluster import (
    GATEWAY,
    GUARD,
    HTTP_ROUTE,
    REFERENCE_GRANT,
    Cluster,
    Kind,
    dig,
    name_of,
    namespace_of,
    title,
)
from inferenceguard_operator.attach.easing import harmless
from inferenceguard_operator.attach.envoy_gateway import EXTENSION_POLICY, TRANSLATOR
from inferenceguard_operator.attach.filter_order import proxy_of
from inferenceguard_operator.attach.istio import ENVOY_FILTER
from inferenceguard_operator.attach.parents import listeners_of, parent_key
from inferenceguard_operator.spec.base import seconds

_DEFAULT_DRAIN_TIMEOUT = "60s"
_ISTIO_DRAIN_SECONDS = 45 + 10
"""The default of `drainDuration`, and time to notice. The operator has no right to read the mesh's config."""
_MAX_DRAIN_SECONDS = 3600
_NOTICE_SECONDS = 10
"""For the processors to learn that they are to pass new requests."""

_Target = tuple[str, str, str | None]
"""A route's namespace and name, and the name of a rule."""


@dataclass(frozen=True)
class Drain:
    ends: Mapping[_Target, float] = field(default_factory=dict)
    """A time that has passed is kept, since the gateway takes a moment to stop calling."""
    route_patterns: tuple[str, ...] = ()
    """Of all those targets."""
    next_end: float = math.inf
    held: tuple[Json, ...] = ()
    """The objects that stay meanwhile, as they are to be."""
    puts: tuple[changes.Put, ...] = ()
    filter_ends: Mapping[str, float] = field(default_factory=dict)
    """By an EnvoyFilter's title."""

    @property
    def paused(self) -> "Drain":
        """While nothing can be written, no time is worth waking for."""
        return replace(self, next_end=math.inf)

    def amend(self, puts: Sequence[changes.Put]) -> tuple[changes.Put, ...]:
        """The guard's own writes, with the drain's in place of any that would end it."""
        held = {title(one) for one in self.held if one["kind"] == EXTENSION_POLICY.name}
        return *(put for put in puts if title(put.wanted) not in held), *self.puts


def drain(
    before: Drain, wanted: Sequence[Json], present: Sequence[Json], cluster: Cluster, now: float, lingers: bool
) -> Drain:
    """`wanted` and `present` are one guard's objects. It `lingers` while the processors know a route that it left."""
    found = _of_policy(before, wanted, present, cluster, now, lingers)
    left = [one for one in changes.surplus(wanted, present) if one["kind"] == ENVOY_FILTER.name]
    ends = {title(one): before.filter_ends.get(title(one), now + _ISTIO_DRAIN_SECONDS) for one in left}
    staying = [changes.Put(harmless(one), one) for one in left if ends[title(one)] > now]
    return replace(
        found,
        next_end=min([found.next_end, *(end for end in ends.values() if end > now)]),
        held=(*found.held, *(put.wanted for put in staying)),
        puts=(*found.puts, *(put for put in staying if dig(put.current, "spec", "configPatches"))),
        filter_ends=ends,
    )


def _of_policy(
    before: Drain, wanted: Sequence[Json], present: Sequence[Json], cluster: Cluster, now: float, lingers: bool
) -> Drain:
    policy = next((one for one in present if one["kind"] == EXTENSION_POLICY.name), None)
    successor = next((one for one in wanted if policy and title(one) == title(policy)), None)
    kept = _targets(successor)
    leaving = {target: reference for target, reference in _targets(policy).items() if target not in kept}
    if not (leaving or (before.ends and lingers)):
        return Drain()

    still_calling = {title(one.gateway) for target in kept for one in _bindings(target, cluster)}
    ends: dict[_Target, float] = {}
    patterns: list[str] = []
    for target in dict.fromkeys((*before.ends, *leaving)):
        bindings = list(_bindings(target, cluster))
        times = [_drain_seconds(one.gateway, cluster) for one in bindings if title(one.gateway) not in still_calling]
        if (times or target in before.ends) and bindings and not any(_is_claimed(one, cluster) for one in bindings):
            ends[target] = before.ends.get(target) or now + max(times)
            patterns += TRANSLATOR.route_patterns(bindings[0])
    open_ends = {target: end for target, end in ends.items() if target in leaving and end > now}
    if not (policy and open_ends):
        return Drain(ends, tuple(patterns))

    held = _with_targets(successor or harmless(policy), [*kept.values(), *(leaving[one] for one in open_ends)])
    grants = (one for one in present if one["kind"] == REFERENCE_GRANT.name)
    puts = () if changes.is_in_place(held, policy) else (changes.Put(held, policy),)
    return Drain(ends, tuple(patterns), min(open_ends.values()), (*grants, held), puts)


def _targets(policy: Json | None) -> dict[_Target, Json]:
    namespace, references = namespace_of(policy or {}), as_objects(dig(policy, "spec", "targetRefs"))
    return {(namespace, as_text(one.get("name")), one.get("sectionName")): one for one in references}


def _with_targets(policy: Json, references: list[Json]) -> Json:
    return policy | {"spec": policy["spec"] | {"targetRefs": references}}


def _bindings(target: _Target, cluster: Cluster) -> Iterator[Binding]:
    namespace, name, section = target
    route = cluster.derived(_last_seen, HTTP_ROUTE).get((namespace, name), {})
    for parent in as_objects(dig(route, "spec", "parentRefs")):
        if gateway := cluster.derived(_last_seen, GATEWAY).get(parent_key(route, parent)[1:]):
            yield Binding(route, section, gateway, listeners_of(gateway, parent))


def _last_seen(cluster: Cluster, kind: Kind) -> dict[tuple[str, str], Json]:
    """A listing that fails must not cut a drain short."""
    return {(namespace_of(one), name_of(one)): one for one in cluster.last_seen(kind)}


def _is_claimed(binding: Binding, cluster: Cluster) -> bool:
    """Ours would keep another policy off the route. And a guard that still names it has left because it does harm."""
    others = (one for one in cluster.last_seen(EXTENSION_POLICY) if not is_ours(one))
    is_guarded = any(map(binding.on_route, cluster.all(GUARD)))
    return is_guarded or any(binding.on_route(one) or binding.on_gateway(one) for one in others)


def _drain_seconds(gateway: Json, cluster: Cluster) -> float:
    """Detaching replaces the listener, so this is already how long any stream on it may go on."""
    timeout = as_text(dig(proxy_of(cluster, gateway), "spec", "shutdown", "drainTimeout"))
    return min(seconds(timeout or _DEFAULT_DRAIN_TIMEOUT), _MAX_DRAIN_SECONDS) + _NOTICE_SECONDS
