"""Sets fields of a JSON body in place. Every other byte stays, so no number, escape or key order can change."""

import json
import re
from collections.abc import Iterator, Sequence

from inferenceguard_filters.dialects.request import Path

Edit = tuple[int, int, bytes]
"""The bytes from the first offset up to the second give way to these."""

_DECODER = json.JSONDecoder(strict=False, parse_int=str)
_PUNCTUATION = re.compile(r"[ \t\r\n,:]*")


def edits_for(raw: bytes, fields: Sequence[Path], value: int | str) -> list[Edit]:
    """`raw` must hold a JSON object."""
    # Read as Latin-1, each byte is one character, and JSON's own punctuation is ASCII.
    text = raw.decode("latin-1")
    return sorted(edit for path in fields for edit in _set(text, text.index("{"), path, value))


def apply(raw: bytes, edits: Sequence[Edit]) -> bytes:
    view, pieces, position = memoryview(raw), list[bytes | memoryview](), 0
    for start, end, replacement in edits:
        pieces += [view[position:start], replacement]
        position = end
    return b"".join([*pieces, view[position:]])


def _set(text: str, brace: int, path: Path, value: int | str) -> Iterator[Edit]:
    members = list(_members(text, brace))
    # Parsers differ on which of two equal keys wins, so each is set.
    spans = [(start, end) for key, start, end in members if key == path[0]]
    if not spans:
        yield brace + 1, brace + 1, _nested(path, value)[1:-1] + (b"," if members else b"")
    for start, end in spans:
        if len(path) > 1 and text[start] == "{":
            yield from _set(text, start, path[1:], value)
        else:
            yield start, end, _nested(path[1:], value)


def _members(text: str, brace: int) -> Iterator[tuple[str, int, int]]:
    position = _skip(text, brace + 1)
    while text[position] != "}":
        key, position = _DECODER.raw_decode(text, position)
        start = _skip(text, position)
        _, end = _DECODER.raw_decode(text, start)
        yield key, start, end
        position = _skip(text, end)


def _skip(text: str, position: int) -> int:
    found = _PUNCTUATION.match(text, position)
    return found.end() if found else position


def _nested(path: Path, value: int | str) -> bytes:
    return b'{"%s":%s}' % (path[0].encode(), _nested(path[1:], value)) if path else json.dumps(value).encode()
