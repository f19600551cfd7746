"""The recorded cases in tests/data/cases."""

import json
from pathlib import Path

import pytest

from rigs.client import ask
from rigs.engine import Reply

_FOLDER = Path(__file__).parents[1] / "data" / "cases"
OVERFLOW_PHRASES = (b"maximum context length is", b"prompt is too long", b"exceeds the context window")

RESAMPLED = ("invalid_tool_call", "invalid_json")
"""The guard asks again for such an answer, even with one replica, since another sample may be valid."""


def load(*names):
    """Sorted so that cases with the same spec are neighbours."""
    cases = [case for name in names for case in json.loads((_FOLDER / f"{name}.json").read_text())]
    return sorted(cases, key=lambda case: json.dumps(case.get("spec", {})))


def marked(wanted):
    """Parameters for a test whose gateway reads the `spec` mark."""
    chosen = filter(wanted, load("core", "field"))
    return [pytest.param(case, id=case["id"], marks=pytest.mark.spec(_spec(case))) for case in chosen]


def _spec(case):
    """Short deadlines stay only where the engine hangs. Elsewhere a loaded machine could miss them."""
    spec = case.get("spec", {})
    if "responses" not in spec or case["upstream"].get("then") == "hang":
        return spec
    return spec | {"responses": {key: value for key, value in spec["responses"].items() if "Timeout" not in key}}


def play(case, url, engine, retries=True):
    """Asserts that a gateway with this one engine behind it does as the case expects."""
    expect, reply = case["expect"], reply_of(case["upstream"])
    engine.play(reply)
    seen = ask(url, case["request"], case["path"])
    if expect["outcome"] == "pass":
        assert (seen.status, seen.cut, seen.body) == (200, False, reply.body)
        assert [request.json for request in engine.received] == [case["request"] | expect.get("forwarded", {})]
    else:
        _check_failure(case, seen)
        attempts = 2 if retries and seen.code in RESAMPLED else 1
        assert len(engine.received) == (attempts if expect.get("reaches_engine", True) else 0)


def reply_of(upstream):
    return Reply(
        [text.encode() for text in upstream.get("frames", [json.dumps(upstream.get("body"))])],
        upstream["content_type"],
        upstream["status"],
        chunked="frames" in upstream,
        gzip=upstream.get("content_encoding") == "gzip",
        then=upstream.get("then", "close"),
    )


def _check_failure(case, seen):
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
