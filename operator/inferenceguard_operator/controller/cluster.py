"""A Kubernetes cluster as the source of the model's objects."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from inferenceguard_operator.controller.loops import ObjectSource
from inferenceguard_operator.kube.api import Api
from inferenceguard_operator.kube.cache import Cache, Store
from inferenceguard_operator.kube.gateway_watches import GatewayWatches
from inferenceguard_operator.kube.node_watch import NodeWatch
from inferenceguard_operator.kube.pool_watches import PoolWatches
from inferenceguard_operator.model import Model
from inferenceguard_operator.model.attaching import Gateways
from inferenceguard_operator.model.learned import Learned
from inferenceguard_operator.model.objects import Objects
from inferenceguard_operator.settings import Settings


class ClusterSource(ObjectSource):
    def __init__(self, api: Api, settings: Settings) -> None:
        super().__init__()
        self.cache = Cache(settings)
        self.gateway_watches = GatewayWatches(api, settings, self.changed.set)
        self.pool_watches = PoolWatches(api, self.cache, settings, self.changed.set)
        self.node_watch = NodeWatch(api, settings.namespace, self.changed.set)
        self._home = settings.namespace
        self._guarded_namespaces: set[str] = set()

    def on_change(self, store: Store[Any], namespace: str) -> None:
        if store is self.cache.guards or namespace == self._home or namespace in self._guarded_namespaces:
            self.changed.set()

    def objects(self, learned: Mapping[str, Learned]) -> Objects:
        objects = self.cache.objects(learned)
        namespaces = {namespace for namespace, _, _ in objects.guards.items()}
        in_use = (pod.node for namespace in namespaces for pod in objects.pods.within(namespace) if pod.node)
        return replace(objects, nodes=self.node_watch.state_of(in_use))

    def gateways(self) -> Gateways:
        return self.gateway_watches.seen()

    def narrow_to(self, model: Model) -> None:
        self._guarded_namespaces = {guarded.resource.namespace for guarded in model.guards}
        (self.gateway_watches.needed.set if model.attachments.records else self.gateway_watches.needed.clear)()
        (self.pool_watches.needed.set if self.names_a_pool else self.pool_watches.needed.clear)()

    @property
    def names_a_pool(self) -> bool:
        """Whether any guard does."""
        return any(
            one.guard and one.guard.spec.backend.inference_pool for _, _, one in self.cache.guards.index().items()
        )
