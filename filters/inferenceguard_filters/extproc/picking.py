"""Asks a pool's endpoint picker for Envoy, so that no answer depends on the picker and no request waits for ever.

A picker speaks only full duplex, in which Envoy keeps no copy of what it sends and runs no timer. Towards us Envoy
keeps both. So we put the request to the picker, and hand back its choice, its headers and its body. Of the answer it
gets a copy, from which it counts load and usage, and what it sends back is dropped.

If we leave before a choice, Envoy asks the picker itself.
"""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from envoy.service.ext_proc.v3.external_processor_pb2 import ProcessingResponse

from inferenceguard_filters.attempts.arrival import caller_in
from inferenceguard_filters.attempts.request_queue import QueuedRequest
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import wire
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.exchange import Exchange
from inferenceguard_filters.extproc.link import Link
from inferenceguard_filters.extproc.messages import Message, Reply
from inferenceguard_filters.extproc.picker_call import Channel, PickerCall, PickerLostError
from inferenceguard_filters.extproc.picker_log import PickerLog, Trouble
from inferenceguard_filters.extproc.picker_silence import BRIEF_SECONDS, PickerSilence
from inferenceguard_filters.extproc.picker_watch import Batch, PickerWatch
from inferenceguard_filters.extproc.renaming import Renaming, models_in, renaming_between

_NO_CHOICE = {wire.DESTINATION: "none"}
"""That header, on a request or on a refusal, tells Envoy that the picker has been dealt with."""
_MARKED = {"set_headers": [{"header": {"key": wire.DESTINATION, "raw_value": b"none"}}]}
_FAILED = ProcessingResponse(
    immediate_response={"status": {"code": 503}, "headers": _MARKED, "details": wire.PICKER_FAILED}
)
_WITHOUT_THE_BODY = {"response_header_mode": "SEND", "response_body_mode": "NONE", "response_trailer_mode": "SEND"}
"""Envoy keeps the stream open for trailers, so we still learn when the answer ends."""
_STILL_OPEN_SECONDS = 30
"""llm-d's picker forgets a request of which it has heard nothing for five minutes."""


class Pickers:
    """What a worker's requests share."""

    def __init__(self) -> None:
        self.channel = functools.cache(Channel)
        self.silences: defaultdict[str, PickerSilence] = defaultdict(PickerSilence)
        self.watches: defaultdict[str, PickerWatch] = defaultdict(PickerWatch)
        self.log = PickerLog()
        self.tasks: set[asyncio.Task[None]] = set()


class Picking(Exchange):
    def __init__(self, state: ProcessorState, link: Link, pickers: Pickers, route: Mapping[str, str]) -> None:
        """`route` is the stream's gRPC metadata."""
        super().__init__(state, link)
        self._pickers, self._route, self._guard = pickers, route, route[wire.GUARD]
        self._request_head: Message = None
        self._queued: QueuedRequest | None = None
        self._call: PickerCall | None = None
        self._task: asyncio.Task[None] | None = None
        self._renaming: Renaming | None = None
        self._has_chosen = self._holds_request = self._holds_head = self._sheds = False
        self._head_alarm = link.alarm(self._released_head)
        self._still_open_alarm = link.alarm(self._say_it_is_open)

    async def handle(self, phase: str, message: Message) -> Sequence[Reply]:
        if phase == "response_body":
            return [self._on_chunk(message.response_body)]
        if phase == "response_headers":
            return self._on_head(message)
        if phase == "request_body":
            self._ask(message)
            return []
        if phase == "request_headers":
            return await self._begin(message)
        return [messages.RESPONSE_TRAILERS_OK if phase == "response_trailers" else messages.REQUEST_TRAILERS_OK]

    def close(self) -> None:
        self._leave_the_queue()
        self._holds_request = self._holds_head = False
        if self._call and self._task:
            self._call.end()
            # A request that is still in the picker's queue must leave it at once.
            timer = asyncio.get_running_loop().call_later(BRIEF_SECONDS * self._has_chosen, self._task.cancel)
            self._task.add_done_callback(lambda _: timer.cancel())

    def _on_headers(self, message: Message) -> Sequence[Reply]:
        if message.request_headers.end_of_stream:  # With no body it will be refused, so there is nothing to place.
            self._left = True
            return [messages.proceed("request_headers", _NO_CHOICE)]
        self._request_head, headers = message, messages.headers_of(message.request_headers)
        size = int(headers.get("content-length", 0))
        self._queued = self._state.request_queue.join(self._guard, caller_in(headers), size)
        return [messages.REQUEST_HEADERS_OK]

    async def _begin(self, message: Message) -> Sequence[Reply]:
        replies = self._on_headers(message)
        if self._queued:
            self._left = not await self._queued.wait()
        return replies

    def _leave_the_queue(self) -> None:
        if self._queued:
            self._state.request_queue.leave(self._queued)

    def _ask(self, message: Message) -> None:
        channel, load = self._pickers.channel(self._route[wire.PICKER_SOCKET]), self._state.load
        cluster = self._route[wire.PICKER]
        batch = self._pickers.watches[self._guard].batch(functools.partial(channel.probe, cluster))
        self._call = call = PickerCall(channel, cluster, batch.key, lambda: load.is_filling or self._is_behind())
        call.ask(self._request_head, message, self._leave_the_queue)
        self._request_head, self._holds_request = None, True
        self._link.owes_reply(True)
        self._task = asyncio.create_task(self._listen(channel, batch, call, models_in(message.request_body.body)))
        self._pickers.tasks.add(self._task)
        self._task.add_done_callback(self._pickers.tasks.discard)
        self._task.add_done_callback(lambda _: self._hang_up(call))

    def _is_behind(self) -> bool:
        return self._state.load.is_behind_with(len(self._pickers.tasks))

    def _hang_up(self, call: PickerCall) -> None:
        call.cancel()
        self._call = None
        self._leave_the_queue()
        self._reply_to_request(messages.request_body(None))  # With no mark on it, so Envoy asks for itself.
        self._link.send_later(self._released_head())

    async def _listen(self, channel: Channel, batch: Batch, call: PickerCall, models: set[str]) -> None:
        silence = self._pickers.silences[self._guard]
        try:
            with silence.waiting(float(self._route[wire.PICKER_TIMEOUT])) as seconds:
                async with batch.waiting(seconds):
                    self._reply_to_request(await self._choice(call, models))
            while self._has_chosen and (reply := await call.read()):
                if reply.HasField("response_headers"):
                    self._link.send_later(self._released_head(reply.response_headers.response))
                elif reply.HasField("immediate_response"):  # It has evicted the request for a more urgent one.
                    self._holds_head = False
                    self._link.send_later([_refusal(reply)])
                    return
        except (PickerLostError, TimeoutError) as error:
            reason = "timeout" if isinstance(error, TimeoutError) else "lost"
            self._state.telemetry.picker_gaps.labels(self._guard, reason).inc()
            if reason == "timeout" or channel.reaches_envoy:  # One that is shutting down takes no new connection.
                if self._holds_request and (reason == "lost" or silence.has_stopped):
                    self._pickers.log.note(self._guard, Trouble.DOWN if reason == "lost" else Trouble.SILENT)
                self._reply_to_request(_FAILED.SerializeToString())
        except Exception as bug:
            self._state.telemetry.bug(self._guard, "", bug)

    def _reply_to_request(self, reply: Reply) -> None:
        if self._holds_request:
            self._holds_request = False
            self._link.owes_reply(False)
            self._link.send_later([reply])

    async def _choice(self, call: PickerCall, models: set[str]) -> Reply:
        """Joins the picker's replies to the request into the one that Envoy awaits."""
        joined, body, room = ProcessingResponse(), bytearray(), wire.MAX_REQUEST_BYTES + wire.BUFFER_BYTES
        joined.MergeFromString(messages.proceed("request_body", _NO_CHOICE))
        changes = joined.request_body.response
        while (reply := await call.read()) and (room := room - reply.ByteSize()) >= 0:
            if reply.HasField("immediate_response"):
                self._pickers.log.note(self._guard, _trouble_in(reply.immediate_response))
                return _refusal(reply)
            joined.dynamic_metadata.MergeFrom(reply.dynamic_metadata)
            _take_headers(reply.request_headers.response, changes)
            piece = reply.request_body.response.body_mutation.streamed_response
            body += piece.body
            if piece.end_of_stream:
                self._renaming = renaming_between(models, models_in(whole := bytes(body)))
                self._has_chosen = True
                self._pickers.log.note(self._guard, None)
                return bytes(joined.SerializeToString()) + messages.request_body(whole)
        raise PickerLostError

    def _on_head(self, message: Message) -> Sequence[Reply]:
        """The picker may add headers, as for session affinity, so it has a moment to reply."""
        self._holds_head = True
        if not self._call:
            self._sheds = True
            return self._released_head()
        self._call.tell(message)
        self._head_alarm.set(BRIEF_SECONDS)
        is_stream = "text/event-stream" in messages.headers_of(message.response_headers).get("content-type", "")
        self._sheds = is_stream and not self._renaming and self._is_behind()
        if self._sheds:
            self._state.telemetry.picker_gaps.labels(self._guard, "overload").inc()
            self._say_it_is_open()
        return []

    def _released_head(self, pickers_reply: Message = None) -> Sequence[Reply]:
        if not self._holds_head:
            return []
        self._holds_head = False
        mode = _WITHOUT_THE_BODY if self._sheds and not self._renaming else None
        reply = ProcessingResponse(response_headers={"response": {}}, mode_override=mode)
        if pickers_reply is not None:
            _take_headers(pickers_reply, reply.response_headers.response)
        return [reply.SerializeToString()]

    def _say_it_is_open(self) -> Sequence[Reply]:
        """For an answer whose text we have no time for. By the first chunk, a picker knows that prefill is over."""
        if self._call:
            self._call.tell_of_answer(b"")
            self._still_open_alarm.set(_STILL_OPEN_SECONDS)
        return []

    def _on_chunk(self, chunk: Message) -> Reply:
        if self._call:
            self._call.tell_of_answer(chunk.body, is_last=chunk.end_of_stream)
        if self._renaming:
            return messages.proceed("response_body", body=self._renaming.apply(chunk.body))
        return messages.CHUNK_OK


def _take_headers(theirs: Message, ours: Message) -> None:
    """Envoy's rules decide which of these changes it makes. The length is not the picker's to give."""
    given, taken = theirs.header_mutation, ours.header_mutation
    taken.set_headers.extend(one for one in given.set_headers if one.header.key.lower() != "content-length")
    taken.remove_headers.extend(given.remove_headers)


def _trouble_in(refusal: Message) -> Trouble | None:
    """llm-d's says "failed to find endpoint candidates". Its other refusals are about the request, or the load."""
    return Trouble.NO_ENDPOINTS if refusal.status.code == 503 and b"candidate" in refusal.body else None


def _refusal(reply: Message) -> Reply:
    reply.immediate_response.ClearField("details")  # Envoy knows our own failures by these.
    refusal = ProcessingResponse(immediate_response=reply.immediate_response)
    refusal.MergeFrom(ProcessingResponse(immediate_response={"headers": _MARKED}))
    return bytes(refusal.SerializeToString())
