"""Serves snapshots over the aggregated, state-of-the-world xDS protocol, and takes the processors' reports."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import grpc
from envoy.service.discovery.v3.discovery_pb2 import DiscoveryRequest, DiscoveryResponse

from inferenceguard_filters.contract import reports
from inferenceguard_operator.xds import protos
from inferenceguard_operator.xds.snapshot import Resources, Snapshot

_EOF = grpc.aio.EOF
_FOR_PROCESSORS = (reports.ENDPOINTS_TYPE_URL, reports.POLICY_TYPE_URL, reports.FATES_TYPE_URL)
# A resource is sent before those that depend on it.
_ORDER = (*_FOR_PROCESSORS, protos.CLUSTER, protos.ENDPOINTS, protos.LISTENER, protos.ROUTES)
_SENT_IN_PART = (reports.ENDPOINTS_TYPE_URL, reports.FATES_TYPE_URL, protos.ENDPOINTS, protos.ROUTES)
"""A peer keeps a resource of these types that a response leaves out, so only what changed is sent."""
_OPTIONS = (
    ("grpc.so_reuseport", 0),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
)


@dataclass
class Subscription:
    names: frozenset[str] = frozenset()
    """Empty means all."""
    sent: str | None = None
    nonce: str = ""
    acked: str | None = None
    refusal: str | None = None
    """The message of a NACK of what was last sent."""
    held: Mapping[str, bytes] = field(default_factory=dict)
    """What the peer has been sent so far, by name."""


@dataclass(eq=False)
class Peer:
    node: str = ""
    subscriptions: dict[str, Subscription] = field(default_factory=dict)
    wake: asyncio.Event = field(default_factory=asyncio.Event)


def _is_warming_first_clusters(peer: Peer) -> bool:
    """An Envoy that comes from another operator asks for everything at once, and may lack a cluster that our listeners
    need. It answers for the clusters once they are usable. Until then it does better with the listeners that it has."""
    clusters, listeners = peer.subscriptions.get(protos.CLUSTER), peer.subscriptions.get(protos.LISTENER)
    return bool(clusters and listeners and not (listeners.nonce or clusters.acked or clusters.refusal))


class XdsServer:
    def __init__(self, on_report: Callable[[reports.Report], None], on_ack: Callable[[], None] = lambda: None) -> None:
        self.peers: set[Peer] = set()
        self.snapshot: Snapshot = {}
        self._on_report, self._on_ack = on_report, on_ack
        self._fates: dict[str, list[reports.Fate]] = {}
        self._nonces = itertools.count(1)
        stream: Any = grpc.stream_stream_rpc_method_handler(
            self._stream, DiscoveryRequest.FromString, DiscoveryResponse.SerializeToString
        )
        report: Any = grpc.unary_unary_rpc_method_handler(self._report)
        ads = "envoy.service.discovery.v3.AggregatedDiscoveryService"
        self.grpc = grpc.aio.server(
            handlers=[
                grpc.method_handlers_generic_handler(ads, {"StreamAggregatedResources": stream}),
                grpc.method_handlers_generic_handler(reports.SERVICE, {reports.METHOD: report}),
            ],
            options=_OPTIONS,
        )

    def publish(self, snapshot: Snapshot) -> None:
        """Types that the snapshot leaves out stay as they are. A type that was never published is not answered."""
        self.snapshot = self.snapshot | snapshot
        for peer in self.peers:
            peer.wake.set()

    def acknowledged(self) -> bool:
        """Whether every published type has a subscriber, and all of them have accepted it."""
        return all(map(self.accepted, self.snapshot))

    def accepted(self, type_url: str) -> bool:
        states = [(one.acked, version) for one, version in self._subscriptions(type_url)]
        return bool(states) and all(acked == version for acked, version in states)

    def answered(self, *type_urls: str) -> bool:
        """Whether every subscriber has accepted or refused what is published, of these types or else of all."""
        found = self._subscriptions(*type_urls)
        return all(one.acked == version or (one.refusal and one.sent == version) for one, version in found)

    def refusals(self, *type_urls: str) -> list[str]:
        return sorted({one.refusal for one, _ in self._subscriptions(*type_urls) if one.refusal})

    def subscribers(self, type_url: str) -> dict[str, str | None]:
        """The version that each subscriber should hold, by its node id."""
        due = ((peer, self._resources_for(peer, type_url)) for peer in self.peers if type_url in peer.subscriptions)
        return {peer.node: resources.version if resources else None for peer, resources in due}

    def _subscriptions(self, *type_urls: str) -> Iterator[tuple[Subscription, str]]:
        """Each subscription to a published type, with the version that it should hold."""
        for peer, type_url in itertools.product(self.peers, type_urls or _ORDER):
            if resources := self._resources_for(peer, type_url):
                yield peer.subscriptions[type_url], resources.version

    def _resources_for(self, peer: Peer, type_url: str) -> Resources | None:
        return self.snapshot.get(type_url) if type_url in peer.subscriptions else None

    async def _report(self, request: bytes, _: Any) -> bytes:
        self._on_report(report := reports.Report.model_validate_json(request))
        if report.fates:
            self._pass_on(report.fates)
        return b""

    def _pass_on(self, fates: Iterable[reports.Fate]) -> None:
        """Every processor hears of them, since a request that is sent again may reach any."""
        for fate in fates:
            self._fates.setdefault(fate.guard, []).append(fate)
        latest = {guard: reports.latest_fates(known, time.time()) for guard, known in self._fates.items()}
        self._fates = {guard: known for guard, known in latest.items() if known}
        news = (reports.Fates(guard=guard, fates=tuple(known)) for guard, known in self._fates.items())
        self.publish(
            {reports.FATES_TYPE_URL: Resources.of({one.guard: one.model_dump_json().encode() for one in news})}
        )

    async def _stream(self, _: Any, context: Any) -> None:
        peer = Peer()
        self.peers.add(peer)
        sender = asyncio.create_task(self._send(peer, context))
        try:
            while (request := await context.read()) is not _EOF:
                self._receive(peer, request)
        finally:
            sender.cancel()
            self.peers.discard(peer)
            self._on_ack()

    def _receive(self, peer: Peer, request: Any) -> None:
        peer.node = peer.node or request.node.id
        subscription = peer.subscriptions.setdefault(request.type_url, Subscription())
        if subscription.nonce and request.response_nonce == subscription.nonce:
            refused = request.HasField("error_detail")
            subscription.refusal = request.error_detail.message if refused else None
            subscription.acked = subscription.acked if refused else request.version_info
            subscription.held = {} if refused else subscription.held
            self._on_ack()
        names = frozenset(request.resource_names)
        if names - subscription.names:
            subscription.sent, subscription.acked, subscription.nonce = None, None, ""
        if names:
            subscription.held = {name: value for name, value in subscription.held.items() if name in names}
        subscription.names = names
        peer.wake.set()

    async def _send(self, peer: Peer, context: Any) -> None:
        while await peer.wake.wait():
            peer.wake.clear()
            due = {type_url: self._resources_for(peer, type_url) for type_url in _ORDER}
            if _is_warming_first_clusters(peer):
                del due[protos.LISTENER], due[protos.ROUTES]
            for type_url, resources in due.items():
                if resources is None or peer.subscriptions[type_url].sent == resources.version:
                    continue
                try:
                    await context.write(self._response(peer, type_url, resources))
                except (grpc.aio.BaseError, asyncio.InvalidStateError):
                    return

    def _response(self, peer: Peer, type_url: str, resources: Resources) -> Any:
        subscription = peer.subscriptions[type_url]
        names = subscription.names
        wanted = {name: value for name, value in resources.by_name.items() if not names or name in names}
        changed = {name: value for name, value in wanted.items() if subscription.held.get(name) != value}
        subscription.sent, subscription.nonce, subscription.refusal = resources.version, str(next(self._nonces)), None
        subscription.held = wanted
        if type_url == protos.CLUSTER and (endpoints := peer.subscriptions.get(protos.ENDPOINTS)):
            # A changed cluster stays out of use until Envoy gets its endpoints again.
            endpoints.held = {name: value for name, value in endpoints.held.items() if name not in changed}
            endpoints.sent = None if endpoints.names & changed.keys() else endpoints.sent
        response = DiscoveryResponse(type_url=type_url, version_info=resources.version, nonce=subscription.nonce)
        for value in (changed if type_url in _SENT_IN_PART else wanted).values():
            response.resources.add(type_url=type_url, value=value)
        return response
