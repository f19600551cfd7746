"""Everything that the data plane is told, built whole from the plans each time."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.reports import ENDPOINTS_TYPE_URL, POLICY_TYPE_URL, Endpoints
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.xds import clusters, pickers, protos


@dataclass(frozen=True)
class Resources:
    """All the resources of one type, serialised, by name."""

    by_name: Mapping[str, bytes]
    version: str
    """A hash of the content, so every operator replica gives the same config the same version."""

    @classmethod
    def of(cls, by_name: Mapping[str, bytes]) -> "Resources":
        digest = hashlib.sha256()
        for name in sorted(by_name):
            digest.update(by_name[name])
        return cls(by_name, digest.hexdigest()[:16])


Snapshot = dict[str, Resources]
"""By type URL."""


Config = dict[str, list[Json]]
"""Envoy's resources before they are serialised, by type URL."""


def backends(plans: Sequence[Plan], processors: Sequence[Address]) -> Config:
    of_guards = (cluster for plan in plans for cluster in clusters.guard_clusters(plan))
    shared = (clusters.processors_cluster(), clusters.replicas_cluster(), clusters.picking_cluster())
    picked = {plan.policy.name: plan.picker for plan in plans if plan.picker}
    return {
        protos.CLUSTER: [*shared, *of_guards, *(pickers.cluster(*one) for one in picked.items())],
        protos.ENDPOINTS: [
            clusters.processor_endpoints(processors),
            *map(clusters.guard_endpoints, plans),
            *(pickers.endpoints(*one) for one in picked.items()),
        ],
    }


def policy_snapshot(policies: Sequence[Policy]) -> Snapshot:
    bare = {one.name: one.model_dump_json(exclude={"replicas"}).encode() for one in policies}
    endpoints = (
        Endpoints(guard=one.name, replicas=one.replicas, pods=one.pods, holders=one.holders, workers=one.workers)
        for one in policies
    )
    by_guard = {one.guard: one.model_dump_json(exclude_defaults=True).encode() for one in endpoints}
    return {POLICY_TYPE_URL: Resources.of(bare), ENDPOINTS_TYPE_URL: Resources.of(by_guard)}


def serialised(config: Config) -> Snapshot:
    return {
        type_url: Resources.of({_name(item): protos.serialise(type_url, item) for item in items})
        for type_url, items in config.items()
    }


def _name(resource: Json) -> str:
    return str(resource.get("name") or resource["cluster_name"])
