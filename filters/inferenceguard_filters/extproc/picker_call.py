"""One gRPC stream to an endpoint picker, on which we speak as Envoy would in full duplex. Telling it never waits.

The stream goes back through Envoy, which knows the picker's Pods, checks their health, and has the TLS settings.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from typing import Any

import grpc
from envoy.service.ext_proc.v3.external_processor_pb2 import ProcessingRequest, ProcessingResponse

from inferenceguard_filters.contract import wire
from inferenceguard_filters.extproc.messages import Message

_METHOD = "/envoy.service.ext_proc.v3.ExternalProcessor/Process"
_OPTIONS = (
    ("grpc.max_receive_message_length", 2 * wire.MAX_REQUEST_BYTES),
    ("grpc.enable_retries", 0),  # gRPC would keep a copy of what it has sent.
    ("grpc.enable_http_proxy", 0),
    ("grpc.default_authority", wire.PICKER_AUTHORITY),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
)
_FULL_DUPLEX = dict.fromkeys(("request_body_mode", "response_body_mode"), "FULL_DUPLEX_STREAMED")
_BUSY_PAUSE_SECONDS = 0.25
_GRPC_ERRORS = (grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError)


class PickerLostError(Exception):
    """The picker cannot be reached, has broken off, or has broken the protocol."""


def _addressed(cluster: str, key: str) -> tuple[tuple[str, str], ...]:
    return (wire.PICKER, cluster), (wire.PICKER_KEY, key)


class Channel:
    def __init__(self, socket_name: str) -> None:
        self._channel = grpc.aio.insecure_channel(f"unix-abstract:{socket_name}", _OPTIONS)
        self.process: Any = self._channel.stream_stream(_METHOD, response_deserializer=ProcessingResponse.FromString)
        self._probe: Any = self._channel.unary_unary(wire.PICKER_PROBE)

    async def probe(self, cluster: str, key: str) -> bool:
        """Whether it reached a picker."""
        try:
            await self._probe(b"", metadata=_addressed(cluster, key))
        except grpc.aio.AioRpcError as error:
            return error.code() is not grpc.StatusCode.UNAVAILABLE
        return True

    @property
    def reaches_envoy(self) -> bool:
        return self._channel.get_state() is grpc.ChannelConnectivity.READY


class PickerCall:
    def __init__(self, channel: Channel, cluster: str, key: str, is_busy: Callable[[], bool]) -> None:
        """While `is_busy`, the pieces of an answer are gathered into fewer messages."""
        self._call, self._is_busy = channel.process(metadata=_addressed(cluster, key)), is_busy
        self._unsent: deque[bytes | Callable[[], None]] = deque()
        self._answer: bytearray | None = None
        """What has come since the last message. None if nothing has."""
        self._is_whole = self._is_over = False
        self._news = asyncio.Event()
        self._writer = asyncio.create_task(self._write())

    def ask(self, head: Message, body: Message, on_sent: Callable[[], None]) -> None:
        """Takes the messages in which Envoy has sent us the request."""
        head.MergeFrom(ProcessingRequest(protocol_config=_FULL_DUPLEX))
        self.tell(head)
        whole = body.request_body.body
        for start in range(0, len(whole) or 1, wire.PICKER_PIECE_BYTES):
            end = start + wire.PICKER_PIECE_BYTES
            piece = {"body": whole[start:end], "end_of_stream": end >= len(whole)}
            self.tell(ProcessingRequest(request_body=piece, metadata_context=body.metadata_context))
        self._unsent.append(on_sent)

    def tell(self, message: Message) -> None:
        self._unsent.append(message.SerializeToString())
        self._news.set()

    def tell_of_answer(self, chunk: bytes, *, is_last: bool = False) -> None:
        """A picker that falls far behind misses some text, but still learns of the end."""
        if self._answer is None:
            self._answer = bytearray()
        if len(self._answer) < wire.BUFFER_BYTES:
            self._answer += chunk
        self._is_whole = is_last
        self._news.set()

    def end(self) -> None:
        """After all that it has yet to be told."""
        self._is_over = True
        self._news.set()

    def cancel(self) -> None:
        self._writer.cancel()
        self._call.cancel()
        self._unsent.clear()

    async def read(self) -> Message | None:
        """None once the picker has ended the stream in good order."""
        try:
            reply = await self._call.read()
        except _GRPC_ERRORS:
            raise PickerLostError from None
        return None if reply is grpc.aio.EOF else reply

    async def _write(self) -> None:
        with contextlib.suppress(*_GRPC_ERRORS):  # The reader learns why.
            while self._unsent or self._answer is not None or not self._is_over:
                if self._unsent:
                    await self._write_next()
                elif self._answer is not None:
                    await self._write_answer(self._answer)
                else:
                    self._news.clear()
                    await self._news.wait()
            await self._call.done_writing()

    async def _write_next(self) -> None:
        if isinstance(item := self._unsent.popleft(), bytes):
            await self._call.write(item)
        else:
            item()

    async def _write_answer(self, gathered: bytearray) -> None:
        body, self._answer = bytes(gathered[: wire.PICKER_PIECE_BYTES]), gathered[wire.PICKER_PIECE_BYTES :] or None
        piece = {"body": body, "end_of_stream": self._is_whole and self._answer is None}
        await self._call.write(ProcessingRequest(response_body=piece).SerializeToString())
        if self._is_busy() and not self._is_whole and len(body) < wire.PICKER_PIECE_BYTES:
            await asyncio.sleep(_BUSY_PAUSE_SECONDS)
