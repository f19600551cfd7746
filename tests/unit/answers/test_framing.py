import pytest

from inferenceguard_filters.answers.framing import Framer
from inferenceguard_filters.contract.jsontext import is_cut_short
from rigs.wires import JSON, LINES, SSE

BODIES = {
    "plain": (SSE, b"data: a\n\ndata: b\n\n", [b"a", b"b"]),
    "crlf-and-no-space": (SSE, b"data:a\r\n\r\ndata:b\r\n\r\n", [b"a", b"b"]),
    "cr": (SSE, b"data: a\r\rdata: b\r\r", [b"a", b"b"]),
    "comments": (SSE, b": hi\n\n:\ndata: a\n: within\n\n", [b"a"]),
    "other-fields": (SSE, b"id: 1\nevent: x\nretry: 5\ndata: a\nodd: y\n\n", [b"a"]),
    "several-data-lines": (SSE, b"data:a\ndata:b\n\n", [b"a\nb"]),
    "a-byte-order-mark": (SSE, b"\xef\xbb\xbfdata: a\n\n", [b"a"]),
    "unicode-line-breaks-are-text": (SSE, "data: a\u2028\x85\x0cb\n\n".encode(), ["a\u2028\x85\x0cb".encode()]),
    "no-last-line-ending": (SSE, b"data: a\n\ndata: b", [b"a", b"b"]),
    "a-document-labelled-as-events": (SSE, b'{\n "a": 1\n}\n', [b'{\n "a": 1\n}']),
    "lines": (LINES, b"{}\n\n[]\r\n{}", [b"{}", b"[]", b"{}"]),
    "lines-labelled-as-json": (JSON, b"\n{}\n{}\n", [b"{}", b"{}"]),
    "events-labelled-as-json": (JSON, b"data: a\n\ndata: b\n\n", [b"a", b"b"]),
    "a-document-though-a-stream-was-asked-for": (JSON, b'\n\n{\n"a": {}\n}\n', [b'{\n"a": {}\n}']),
}


@pytest.mark.parametrize(("content_type", "body", "expected"), BODIES.values(), ids=BODIES)
def test_events_are_the_same_at_every_split(content_type, body, expected):
    splits = [[body[:cut], body[cut:]] for cut in range(len(body) + 1)] + [[bytes([byte]) for byte in body]]
    for chunks in splits:
        framer = Framer.for_content_type(f"{content_type.upper()}; charset=utf-8", stream_requested=True)
        events = [event for chunk in chunks for event in framer.feed(chunk)] + [framer.close()]
        assert [data for data, _, _ in events if data] == expected, chunks
        assert events[-1][1] == len(body)


def test_every_start_of_a_document_is_cut_short():
    body = '[{"a": "}}é\\u00e9\\"", "b": [-1.5e-3, true, null]}]'.encode()
    assert [cut for cut in range(1, len(body)) if not is_cut_short(body[:cut])] == []


@pytest.mark.parametrize("body", [b"", b"{}", b"<html>{", b"{{ name }} is here", b"[INFO] started", b'{"a": 1}\nok'])
def test_other_formats_are_not_cut_short(body):
    assert not is_cut_short(body)
