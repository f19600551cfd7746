"""The gateway of a cluster, with several guards, as one real Envoy with no operator."""

from contextlib import contextmanager

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.xds import protos, shared, snapshot
from inferenceguard_operator.xds.bootstrap import bootstrap
from rigs.foreign_envoy import Foreign, serving
from rigs.processes import free_port


def tenant(name, engines, claims, extra_paths=(), **policy):
    """`claims` holds model names by hostname."""
    plan = Plan(Policy(name=name, replicas=[one.address for one in engines], **policy), extra_paths=extra_paths)
    return shared.Tenant(plan, free_port(), claims, dict.fromkeys(claims, ("", False)))


@contextmanager
def shared_gateway(*tenants, processors=()):
    """Yields the shared port's URL. What the operator would send over xDS is in Envoy's start-up file instead."""
    address = Address("127.0.0.1", free_port())
    config = snapshot.backends([one.plan for one in tenants], processors) | shared.frontends(tenants, address)
    snapshot.serialised(config)  # The operator must be able to send it, too.
    endpoints = {one["cluster_name"]: one for one in config[protos.ENDPOINTS]}
    for cluster in config[protos.CLUSTER]:
        if source := cluster.pop("eds_cluster_config", None):
            cluster.update(type="STATIC", load_assignment=endpoints[source.get("service_name", cluster["name"])])
    tables = {one["name"]: one for one in config[protos.ROUTES]}
    for listener in config[protos.LISTENER]:
        manager = listener["filter_chains"][0]["filters"][0]["typed_config"]
        if manager.pop("rds", None):
            manager["route_config"] = tables[listener["name"]]
    start = {key: value for key, value in bootstrap({}, {}).items() if key not in ("admin", "dynamic_resources")}
    start["static_resources"] = {"listeners": config[protos.LISTENER], "clusters": config[protos.CLUSTER]}
    with serving(Foreign(start, address, ())) as url:
        yield url
