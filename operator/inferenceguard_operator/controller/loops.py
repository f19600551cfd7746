"""Two loops. One builds the model and publishes it, on every replica. The other writes, on the leader.

They are apart so that a slow API server never delays the data plane.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.controller.discovery import DiscoveryLoop
from inferenceguard_operator.controller.health import HealthLoop
from inferenceguard_operator.controller.publisher import Publisher
from inferenceguard_operator.controller.writer import Writer
from inferenceguard_operator.kube.api import Api
from inferenceguard_operator.kube.cache import Cache, Store
from inferenceguard_operator.kube.gateway_watches import GatewayWatches
from inferenceguard_operator.model import Model, build, resolve_all
from inferenceguard_operator.model.delivery import Delivery
from inferenceguard_operator.settings import Settings

_BATCH_SECONDS = 0.01
_DISCOVERY_GRACE_SECONDS = 0.25
_TICK_SECONDS = 2
_RECONNECT_SECONDS = 10
"""How long the gateway's pods get to find a new leader before status says that there are none."""


class Controller:
    def __init__(self, api: Api, settings: Settings, anchor: Callable[[], Json], leading: Callable[[], bool]) -> None:
        self._stale, self._news = asyncio.Event(), asyncio.Event()
        self.rebuild = self._stale.set
        self.cache = Cache(settings)
        self.model = Model()
        """As last published."""
        self.published = asyncio.Event()
        self.health = HealthLoop(leading, self.rebuild)
        self.publisher = Publisher(settings, self._on_delivery, self.health.monitor.note, self.rebuild)
        self.gateway_watches = GatewayWatches(api, settings, self.rebuild)
        self._writer = Writer(api, self.cache, settings, anchor, leading)
        self._discovery = DiscoveryLoop(self.rebuild)
        self.settings, self._leading = settings, leading
        self._publishing = False
        self._delivery = Delivery()
        self._patient_until = 0.0
        self._guarded_namespaces: set[str] = set()

    def on_change(self, store: Store[Any], namespace: str) -> None:
        if store is self.cache.guards or namespace == self.settings.namespace or namespace in self._guarded_namespaces:
            self.rebuild()

    async def publish_for_ever(self) -> None:
        """Call it only once the cache is filled."""
        while True:
            model, self._publishing = self._build(), True
            # A new guard's engine mostly answers at once, and one round with the data plane is quicker than two.
            if first_visits := self._discovery.follow(model.guards if self._leading() else ()):
                done, _ = await asyncio.wait(first_visits, timeout=_DISCOVERY_GRACE_SECONDS)
                model = self._build() if done else model
            await self.publisher.publish(model)
            self.model, self._delivery, self._publishing = model, self.publisher.delivery(), False
            self.published.set()
            self._news.set()
            await _wait(self._stale, model.attachments.next_expiry - time.time())
            await asyncio.sleep(_BATCH_SECONDS)

    async def write_for_ever(self) -> None:
        await self.published.wait()
        while True:
            self._news.clear()
            if self._leading():
                if not self._publishing:
                    self._discovery.follow(self.model.guards)
                await self._writer.write(self.model, self._known_delivery())
                restarts = self.health.take_restarts(self.model.guards)
                self.health.put_back(await self._writer.act_on_health(self.health.take_events(), restarts))
            else:
                self._patient_until = 0
            await _wait(self._news, _TICK_SECONDS)
            await asyncio.sleep(_BATCH_SECONDS)

    def _build(self) -> Model:
        self._stale.clear()
        objects = self.cache.objects(self._discovery.learned)
        attachments = replace(self.model.attachments, gateways=self.gateway_watches.seen())
        model = build(objects, self.health.follow(resolve_all(objects)), attachments, time.time())
        self._guarded_namespaces = {guarded.resource.namespace for guarded in model.guards}
        (self.gateway_watches.needed.set if model.attachments.records else self.gateway_watches.needed.clear)()
        return model

    def _on_delivery(self) -> None:
        if not self._publishing:  # Otherwise the writer is woken when publishing ends.
            self._news.set()

    def _known_delivery(self) -> Delivery | None:
        if not self.settings.has_gateway:
            return Delivery()
        # In the middle of publishing, the acknowledgements are not about `self.model`.
        if not self._publishing:
            self._delivery = self.publisher.delivery()
        if self._delivery.connected or not self._patient_until:
            self._patient_until = time.monotonic() + _RECONNECT_SECONDS
        return self._delivery if self._delivery.connected or time.monotonic() > self._patient_until else None


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), None if seconds == math.inf else seconds)
