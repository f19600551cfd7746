"""Builds the model after each change, and publishes it. It waits for no write, so a slow API server delays nothing."""

import abc
import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import replace

from inferenceguard_operator.controller.discovery import DiscoveryLoop
from inferenceguard_operator.controller.health import HealthLoop
from inferenceguard_operator.controller.publisher import Publisher
from inferenceguard_operator.model import Model, build, resolve_all
from inferenceguard_operator.model.attaching import Gateways
from inferenceguard_operator.model.delivery import Delivery
from inferenceguard_operator.model.learned import Learned
from inferenceguard_operator.model.objects import Objects

_BATCH_SECONDS = 0.01
_DISCOVERY_GRACE_SECONDS = 0.25
_TICK_SECONDS = 2
_RECONNECT_SECONDS = 10
"""How long the gateway's pods get to find a new leader before status says that there are none."""


class ObjectSource(abc.ABC):
    """Where the objects come from: a cluster, or a file."""

    def __init__(self) -> None:
        self.changed = asyncio.Event()
        """Whoever sets it gets a new model."""

    @abc.abstractmethod
    def objects(self, learned: Mapping[str, Learned]) -> Objects: ...

    def gateways(self) -> Gateways:
        """The objects of the other gateways that guards attach to."""
        return Gateways()

    def narrow_to(self, model: Model) -> None:  # noqa: B027
        """A source may leave out the changes that cannot matter to this model."""


class Controller:
    def __init__(
        self,
        source: ObjectSource,
        publisher: Publisher,
        discovery: DiscoveryLoop,
        leading: Callable[[], bool],
        clock: Callable[[], float] = time.time,
        replaced: Callable[[], bool] = lambda: False,
    ) -> None:
        """`replaced` tells whether another operator is known to hold the Lease."""
        self.model = Model()
        """As last published."""
        self.published = asyncio.Event()
        self.publisher, self.discovery, self.settings = publisher, discovery, publisher.settings
        self.leading, self.clock = leading, clock
        self.rebuild = discovery.on_change = publisher.rebuild = source.changed.set
        self.health = HealthLoop(leading, self.rebuild, clock, replaced)
        publisher.on_news, publisher.on_traffic = self._on_delivery, self.health.monitor.note
        self._source = source
        self._publishing, self._news = asyncio.Lock(), asyncio.Event()
        self._delivery = Delivery()
        self._patient_until = 0.0

    async def publish(self) -> None:
        """Builds the model from the source as it is now, and hands it to the data plane."""
        async with self._publishing:
            model = self._build()
            # A new guard's engine mostly answers at once, and one round with the data plane is quicker than two.
            if first_visits := self.discovery.follow(model.guards if self._asks_engines else ()):
                done, _ = await asyncio.wait(first_visits, timeout=_DISCOVERY_GRACE_SECONDS)
                model = self._build() if done else model
            await self.publisher.publish(model)
            self.model, self._delivery = model, self.publisher.delivery()
        self.published.set()
        self._news.set()

    async def publish_for_ever(self) -> None:
        """Call it only once the source is filled."""
        while True:
            await self.publish()
            while (left := self.model.attachments.next_expiry - self.clock()) > 0:
                if await _is_set_within(self._source.changed, min(left, _TICK_SECONDS)):
                    break
                if self._asks_engines and not self._publishing.locked():
                    self.discovery.follow(self.model.guards)
            await asyncio.sleep(_BATCH_SECONDS)

    async def news(self) -> AsyncIterator[tuple[Model, Delivery | None]]:
        """For one reader, on the leader: after each change, and now and then. A delivery of None is not known yet."""
        await self.published.wait()
        while True:
            self._news.clear()
            if self.leading():
                yield self.model, self._known_delivery()
            else:
                self._patient_until = 0
            await _is_set_within(self._news, _TICK_SECONDS)
            await asyncio.sleep(_BATCH_SECONDS)

    @property
    def _asks_engines(self) -> bool:
        return self.leading() or self.health.is_running

    def _build(self) -> Model:
        self._source.changed.clear()
        objects = self._source.objects(self.discovery.learned)
        attachments = replace(self.model.attachments, gateways=self._source.gateways())
        model = build(objects, self.health.follow(resolve_all(objects), objects), attachments, self.clock())
        self._source.narrow_to(model)
        return model

    def _on_delivery(self) -> None:
        if not self._publishing.locked():  # Otherwise there is news when publishing ends.
            self._news.set()

    def _known_delivery(self) -> Delivery | None:
        if not self.settings.has_gateway:
            return Delivery()
        # In the middle of publishing, the acknowledgements are not about `self.model`.
        if not self._publishing.locked():
            self._delivery = self.publisher.delivery()
        now = asyncio.get_running_loop().time()
        if self._delivery.connected or not self._patient_until:
            self._patient_until = now + _RECONNECT_SECONDS
        return self._delivery if self._delivery.connected or now > self._patient_until else None


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
