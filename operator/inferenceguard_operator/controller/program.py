"""The operator as a program: starts its parts in order, and stops if any of them does."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass

from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.children import stop_on_signals
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_filters.programs.web import serving
from inferenceguard_operator.controller import web
from inferenceguard_operator.controller.cluster import ClusterSource
from inferenceguard_operator.controller.discovery import DiscoveryLoop
from inferenceguard_operator.controller.loops import Controller
from inferenceguard_operator.controller.publisher import Publisher
from inferenceguard_operator.controller.relay import Relay
from inferenceguard_operator.controller.writer import Writer
from inferenceguard_operator.kube.api import Api
from inferenceguard_operator.kube.certificates import Certificates
from inferenceguard_operator.kube.lease import Lease
from inferenceguard_operator.kube.namespace_watches import NamespaceWatches
from inferenceguard_operator.kube.watches import Watches
from inferenceguard_operator.settings import Settings

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Instance:
    """What sets one replica of the operator apart."""

    name: str
    advertise: str
    xds: Address
    webhook: Address
    probes: Address
    self_signed: bool


async def run(settings: Settings, instance: Instance) -> None:
    async with Api.connected() as api:
        await _Operator(api, settings, instance).run()


class _Operator:
    def __init__(self, api: Api, settings: Settings, instance: Instance) -> None:
        self._settings, self._instance, self._ready = settings, instance, False
        self._certificates = Certificates(api, settings, self_signed=instance.self_signed)
        self._source = source = ClusterSource(api, settings)
        self._controller = Controller(
            source,
            Publisher(settings),
            DiscoveryLoop(),
            self._leading,
            replaced=lambda: self._lease.other_leader is not None,
        )
        self._writer = Writer(api, source.cache, self._controller, lambda: self._certificates.anchor)
        me = (instance.name, Address(instance.advertise, instance.xds.port))
        self._lease = Lease(api, settings.namespace, settings.operator_name, me, self._controller.rebuild)
        feeds = (api, source.cache.watched(), source.on_change)
        namespaces = settings.watched_namespaces
        self._watches = NamespaceWatches(*feeds, namespaces, settings.namespace) if namespaces else Watches(*feeds)

    async def run(self) -> None:
        async with serving(web.probes(self._controller, lambda: self._ready, self._leading), self._instance.probes):
            watchers, stop = await self._watches.start(), stop_on_signals()  # In place of kopf's handlers.
            tasks = [*watchers, asyncio.create_task(self._serve()), asyncio.create_task(stop.wait())]
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            self._ready = False
            for task in tasks:
                task.cancel()
            await self._lease.release()
            await self._controller.publisher.xds.grpc.stop(None)
            await asyncio.wait(tasks, timeout=5)
        for task in done:
            task.result()
        if not stop.is_set():
            raise UserError("A watch of the cluster has stopped. The lines above say why.")

    def _leading(self) -> bool:
        return self._lease.leading

    async def _serve(self) -> None:
        controller = self._controller
        await self._certificates.load()
        await self._watches.filled()
        async with asyncio.TaskGroup() as tasks, contextlib.AsyncExitStack() as servers:
            tasks.create_task(self._source.pool_watches.run())
            tasks.create_task(self._source.node_watch.run())
            if self._source.names_a_pool:
                await self._source.pool_watches.filled()
            if self._settings.attach:
                tasks.create_task(self._source.gateway_watches.run())
                await self._source.gateway_watches.tried()
            tasks.create_task(controller.publish_for_ever())
            await controller.published.wait()
            await self._open_ports(servers)
            for job in (self._certificates.follow(), self._watches.sweep(), self._writer.run()):
                tasks.create_task(job)
            tasks.create_task(controller.health.run_while_leading())
            self._ready = True
            _log.info("Ready, with %d guards.", len(controller.model.guards))
            await self._lease.campaign()

    async def _open_ports(self, servers: contextlib.AsyncExitStack) -> None:
        xds = self._controller.publisher.xds.grpc
        port = xds.add_secure_port("127.0.0.1:0", self._certificates.xds_credentials())
        await xds.start()
        relay = Relay(Address("127.0.0.1", port), lambda: self._lease.other_leader)
        servers.callback((await asyncio.start_server(relay.serve, *self._instance.xds)).close)
        webhook = web.webhook(self._controller, self._source.cache)
        await servers.enter_async_context(serving(webhook, self._instance.webhook, self._certificates.webhook))
