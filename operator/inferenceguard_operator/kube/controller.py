"""Two loops. One rebuilds the model and publishes it, on every replica. The other writes, on the leader.

They are apart so that a slow API server never delays the data plane.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any

import aiohttp

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.kube import model
from inferenceguard_operator.kube.api import Api
from inferenceguard_operator.kube.attached import Chore
from inferenceguard_operator.kube.attaching import Attacher
from inferenceguard_operator.kube.cache import Cache, Store
from inferenceguard_operator.kube.health import Examiner
from inferenceguard_operator.kube.mirror import Mirror
from inferenceguard_operator.kube.publisher import Delivery, Publisher
from inferenceguard_operator.kube.scout import Scout
from inferenceguard_operator.kube.settings import Settings
from inferenceguard_operator.kube.writer import Writer

_BATCH_SECONDS = 0.01
_DISCOVERY_GRACE_SECONDS = 0.25
_TICK_SECONDS = 2
_RECONNECT_SECONDS = 10
"""How long the gateway's pods get to find a new leader before status says that there are none."""


class Controller:
    def __init__(
        self,
        api: Api,
        engines: aiohttp.ClientSession,
        settings: Settings,
        anchor: Callable[[], Json],
        leading: Callable[[], bool],
    ) -> None:
        self._stale, self._news = asyncio.Event(), asyncio.Event()
        self.rebuild = self._stale.set
        self.cache = Cache()
        self.model: list[model.Guarded] = []
        """As last published."""
        self.published = asyncio.Event()
        self.publisher = Publisher(settings, self._on_delivery, self.rebuild)
        self.writer = Writer(api, self.cache, settings, anchor, leading)
        self.examiner = Examiner(settings, leading, self.rebuild, self._news.set)
        self.publisher.on_outcomes = self.examiner.monitor.note
        self.mirror = Mirror(api, self.rebuild)
        self._attacher = Attacher(self.cache, self.mirror, settings, self.rebuild)
        self._chores: list[Chore] = []
        self._scout = Scout(engines, self.rebuild)
        self._settings, self._leading = settings, leading
        self._publishing = False
        self._delivery = Delivery()
        self._patient_until = 0.0

    def on_change(self, store: Store[Any], namespace: str) -> None:
        ours = store is self.cache.guards or namespace == self._settings.namespace
        if ours or next(self.cache.guards.within(namespace), None):
            self._stale.set()

    async def publish_for_ever(self) -> None:
        """Call it only once the cache is filled."""
        while True:
            built, self._publishing = self._build(), True
            # A new guard's engine mostly answers at once, and one round with the data plane is quicker than two.
            if first_visits := self._scout.follow(built if self._leading() else ()):
                done, _ = await asyncio.wait(first_visits, timeout=_DISCOVERY_GRACE_SECONDS)
                built = self._build() if done else built
            await self.publisher.publish(built, self._attacher.remnants)
            self._publishing = False
            self.model, self._chores, self._delivery = built, self._attacher.chores, self.publisher.delivery()
            self.published.set()
            self._news.set()
            await self._stale.wait()
            await asyncio.sleep(_BATCH_SECONDS)

    async def write_for_ever(self) -> None:
        await self.published.wait()
        while True:
            self._news.clear()
            if self._leading():
                if not self._publishing:
                    self._scout.follow(self.model)
                await self.writer.write(self.model, self._chores, self._known_delivery(), self.examiner.take_unsent())
            else:
                self._patient_until = 0
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), _TICK_SECONDS)
            await asyncio.sleep(_BATCH_SECONDS)

    def _build(self) -> list[model.Guarded]:
        self._stale.clear()
        return model.build(self.cache, self._settings, self._scout.learned, self.examiner.examine, self._attacher.apply)

    def _on_delivery(self) -> None:
        if not self._publishing:  # Its end is news anyway.
            self._news.set()

    def _known_delivery(self) -> Delivery | None:
        # In the middle of publishing, the acknowledgements are not about `self.model`.
        if not self._publishing:
            self._delivery = self.publisher.delivery()
        if self._delivery.connected or not self._patient_until:
            self._patient_until = time.monotonic() + _RECONNECT_SECONDS
        return self._delivery if self._delivery.connected or time.monotonic() > self._patient_until else None
