"""The recorded cases in tests/data/cases."""

import json
from pathlib import Path

from rigs.engine import Reply

_FOLDER = Path(__file__).parents[1] / "data" / "cases"
OVERFLOW_PHRASES = (b"maximum context length is", b"prompt is too long", b"exceeds the context window")


def load(*names):
    """Sorted so that cases with the same spec are neighbours."""
    cases = [case for name in names for case in json.loads((_FOLDER / f"{name}.json").read_text())]
    return sorted(cases, key=lambda case: json.dumps(case.get("spec", {})))


def reply_of(upstream):
    return Reply(
        [text.encode() for text in upstream.get("frames", [json.dumps(upstream.get("body"))])],
        upstream["content_type"],
        upstream["status"],
        chunked="frames" in upstream,
        gzip=upstream.get("content_encoding") == "gzip",
        then=upstream.get("then", "close"),
    )


def check_failure(case, seen):
    """Asserts that the client saw the failure as the case expects."""
    expect = case["expect"]
    assert seen.status == expect.get("status", seen.status)
    if seen.status == 200:
        stalled = seen.cut and case["upstream"].get("then") == "hang"
        assert stalled or any(code in json.dumps(seen.error_event) for code in expect["codes"]), seen.body[-300:]
        return
    assert seen.code in expect["codes"]
    assert "error" in seen.json
    assert seen.code.encode() in seen.body
    assert all((phrase in seen.body) == (seen.code == "context_length_exceeded") for phrase in OVERFLOW_PHRASES)
