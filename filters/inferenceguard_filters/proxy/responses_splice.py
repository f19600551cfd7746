"""The splice for the Responses API, whose closing events repeat the whole text.

The caller's stream stands inside its first item, a message. The continuation's own events about that message are left
out, except for its text, and the message is closed with events of ours.
"""

from inferenceguard_filters.contract.jsontext import Json, as_count, as_object, as_objects, as_text
from inferenceguard_filters.dialects.answer import MAX_KEPT_CHARS
from inferenceguard_filters.proxy.splice import Seam, SeamError, Splice

_TEXT = "response.output_text.delta"
_OPENINGS = ("response.created", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete")


def stands_in_first_text(last_event: Json) -> bool:
    return last_event.get("type") == _TEXT and not (last_event.get("output_index") or last_event.get("content_index"))


class ResponsesSplice(Splice):
    def __init__(self, identity: Json, seam: Seam, last_event: Json) -> None:
        super().__init__(identity, seam)
        self._place = {"item_id": last_event.get("item_id"), "output_index": 0, "content_index": 0}
        self._sequence = as_count(last_event.get("sequence_number")) or 0
        self._texts, self._chars = [seam.text], len(seam.text)
        self._message: Json | None = None
        """Once it has been closed."""
        self._shift = 1
        """What to add to the index of an item, which is nothing if the continuation begins with a message."""

    def _rewritten(self, event: Json) -> list[Json]:
        events = self._in_place_of(event, as_text(event.get("type")))
        for one in events:
            one["sequence_number"] = self._sequence = self._sequence + 1
        return events

    def _in_place_of(self, event: Json, kind: str) -> list[Json]:
        index, item = as_count(event.get("output_index")), as_object(event.get("item")).get("type")
        if item == "reasoning":
            raise SeamError("the engine took the continuation for reasoning")
        if kind in _ENDINGS:
            return [*self._close_message(), self._ending(event)]
        if index == 0 and item == "message":
            self._shift = 0
        if index is None:
            return [] if kind in _OPENINGS else [event]
        if index + self._shift:
            return [] if self.is_full else [*self._close_message(), event | {"output_index": index + self._shift}]
        if kind != _TEXT or self.is_full or not (text := self._new_text(as_text(event.get("delta")))):
            return []
        self._texts.append(text)
        self._chars += len(text)
        if self._chars > 2 * MAX_KEPT_CHARS:
            raise SeamError("the text is too long to keep")
        return [event | self._place | {"delta": text}]

    def _close_message(self) -> list[Json]:
        if self._message:
            return []
        part = {"type": "output_text", "text": "".join(self._texts), "annotations": [], "logprobs": []}
        kind = {"type": "message", "role": "assistant", "status": "completed"}
        self._message = {"id": self._place["item_id"], **kind, "content": [part]}
        return [
            {"type": "response.output_text.done", **self._place, "text": part["text"], "logprobs": []},
            {"type": "response.content_part.done", **self._place, "part": part},
            {"type": "response.output_item.done", "output_index": 0, "item": self._message},
        ]

    def _ending(self, event: Json) -> Json:
        response = as_object(event.get("response")) | self._identity
        items = [] if self.is_full else as_objects(response.get("output"))
        response["output"] = [self._message, *(items[1:] if items and items[0].get("type") == "message" else items)]
        if self.is_full:
            response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        self._add_up(as_object(response.get("usage")), "input_tokens", "output_tokens")
        return event | {"response": response}
