"""The splice for the Responses API, whose closing events repeat an item's whole text.

The caller's stream stands inside an item: its reasoning, or the message that comes first or after that. If the
continuation begins with an item of the same kind, only its text is passed on. The item is closed with events of ours.
"""

from inferenceguard_filters.contract.jsontext import Json, as_count, as_object, as_objects, as_text
from inferenceguard_filters.dialects.answer import MAX_KEPT_CHARS
from inferenceguard_filters.proxy.splice import Seam, SeamError, Splice

_DELTAS = {"reasoning": "response.reasoning_text.delta", "message": "response.output_text.delta"}
_OPENINGS = ("response.created", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete")


class ResponsesSplice(Splice):
    _names_events = True

    def __init__(self, identity: Json, seam: Seam, last_event: Json, first_item_id: str = "") -> None:
        super().__init__(identity, seam)
        self._kind, self._index = "message" if seam.text else "reasoning", seam.open_part
        self._place = {"item_id": last_event.get("item_id"), "output_index": self._index, "content_index": 0}
        self._sequence = as_count(last_event.get("sequence_number")) or 0
        self._texts = [seam.text or seam.reasoning]
        self._chars = len(self._texts[0])
        self._closed = [_item("reasoning", first_item_id, seam.reasoning)] * self._index
        """The items that the caller has seen end, up to the one that the break is in."""
        self._is_joined = False
        """The continuation's first item is the rest of that one."""

    @staticmethod
    def can_follow(last_event: Json, seam: Seam) -> bool:
        place = last_event.get("type"), last_event.get("output_index") or 0, last_event.get("content_index") or 0
        return place == (_DELTAS["message" if seam.text else "reasoning"], seam.open_part, 0)

    def _rewritten(self, event: Json) -> list[Json]:
        events = self._in_place_of(event, as_text(event.get("type")))
        for one in events:
            one["sequence_number"] = self._sequence = self._sequence + 1
        return events

    def _in_place_of(self, event: Json, kind: str) -> list[Json]:
        index, item = as_count(event.get("output_index")), as_object(event.get("item")).get("type")
        if kind in _ENDINGS:
            return [*self._close(), self._ending(event)]
        if index is None:
            return [] if kind in _OPENINGS else [event]
        if self.is_full:
            return []
        self._is_joined |= index == 0 and item == self._kind
        piece = self._new_piece(
            as_text(event.get("delta")),
            is_reasoning=item == "reasoning" or kind == _DELTAS["reasoning"],
            is_text=kind == _DELTAS["message"],
            is_joined=self._is_joined and index == 0,
        )
        if index or not self._is_joined:
            return [*self._close(), event | {"output_index": self._index + index + (not self._is_joined)}]
        if kind != _DELTAS[self._kind] or not piece:
            return []
        self._texts.append(piece)
        self._chars += len(piece)
        if self._chars > 2 * MAX_KEPT_CHARS:
            raise SeamError("the text is too long to keep")
        return [event | self._place | {"delta": piece}]

    def _close(self) -> list[Json]:
        if len(self._closed) > self._index:
            return []
        self._closed.append(item := _item(self._kind, self._place["item_id"], "".join(self._texts)))
        (part,) = item["content"]
        whole = {name: part[name] for name in ("text", "logprobs") if name in part}
        return [
            {"type": f"response.{part['type']}.done", **self._place, **whole},
            {"type": "response.content_part.done", **self._place, "part": part},
            {"type": "response.output_item.done", "output_index": self._index, "item": item},
        ]

    def _ending(self, event: Json) -> Json:
        response = as_object(event.get("response")) | self._identity
        items, usage = [] if self.is_full else as_objects(response.get("output")), as_object(response.get("usage"))
        response["output"] = [*self._closed, *items[self._is_joined :]]
        if self.is_full:
            response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        self._check_prompt(usage.get("input_tokens"))  # No earlier event tells.
        self._add_up(usage, "input_tokens", "output_tokens")
        return event | {"response": response}


def _item(kind: str, name: object, text: str) -> Json:
    head = {"id": name, "type": kind, "status": "completed"}
    if kind == "reasoning":
        return head | {"summary": [], "content": [{"type": "reasoning_text", "text": text}]}
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    return head | {"role": "assistant", "content": [part]}
