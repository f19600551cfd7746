"""Serves snapshots over the aggregated, state-of-the-world xDS protocol, and takes the processors' reports."""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import grpc
from envoy.service.discovery.v3.discovery_pb2 import DiscoveryRequest, DiscoveryResponse

from inferenceguard_filters import reports
from inferenceguard_operator.xds import protos
from inferenceguard_operator.xds.snapshot import Snapshot

_EOF = grpc.aio.EOF
# What is referred to goes before what refers to it.
_ORDER = (reports.POLICY_TYPE_URL, protos.CLUSTER, protos.ENDPOINTS, protos.LISTENER, protos.ROUTES)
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


@dataclass(eq=False)
class Peer:
    node: str = ""
    subscriptions: dict[str, Subscription] = field(default_factory=dict)
    wake: asyncio.Event = field(default_factory=asyncio.Event)


class XdsServer:
    def __init__(self, on_report: Callable[[reports.Report], None], on_ack: Callable[[], None] = lambda: None) -> None:
        self.peers: set[Peer] = set()
        self.snapshot: Snapshot = {}
        self._on_report, self._on_ack = on_report, on_ack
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
        for type_url, resources in self.snapshot.items():
            acks = {peer.subscriptions[type_url].acked for peer in self.peers if type_url in peer.subscriptions}
            if acks != {resources.version}:
                return False
        return True

    def refusals(self) -> list[str]:
        return sorted({sub.refusal for peer in self.peers for sub in peer.subscriptions.values() if sub.refusal})

    async def _report(self, request: bytes, _: Any) -> bytes:
        self._on_report(reports.Report.model_validate_json(request))
        return b""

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
            self._on_ack()
        names = frozenset(request.resource_names)
        if names - subscription.names:
            subscription.sent = None
        subscription.names = names
        peer.wake.set()

    async def _send(self, peer: Peer, context: Any) -> None:
        while await peer.wake.wait():
            peer.wake.clear()
            snapshot = self.snapshot
            for type_url in _ORDER:
                subscription, resources = peer.subscriptions.get(type_url), snapshot.get(type_url)
                if subscription is None or resources is None or subscription.sent == resources.version:
                    continue
                subscription.sent, subscription.nonce = resources.version, str(next(self._nonces))
                response = DiscoveryResponse(
                    type_url=type_url, version_info=resources.version, nonce=subscription.nonce
                )
                for name, value in resources.by_name.items():
                    if not subscription.names or name in subscription.names:
                        response.resources.add(type_url=type_url, value=value)
                try:
                    await context.write(response)
                except (grpc.aio.BaseError, asyncio.InvalidStateError):
                    return
