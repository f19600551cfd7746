"""What the client ends up with: at any split, in gzip, past our limits, and when we have a bug."""

import contextlib
import gzip
import itertools
import random
import tracemalloc
import zlib

import pytest

from inferenceguard_filters.answers.encoding import MAX_DECODED_BYTES
from inferenceguard_filters.answers.holdback import MAX_HELD_BYTES
from inferenceguard_filters.answers.judge import Judge
from inferenceguard_filters.answers.signals import Chunk, Head
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.policy.responses import Action, ResponsePolicy
from inferenceguard_filters.detectors import DEFAULT_CHECKS
from inferenceguard_filters.detectors.base import Detector
from inferenceguard_filters.dialects.answer import MAX_KEPT_CHARS, MAX_PARTS
from rigs.client import Seen
from rigs.judging import PROMPT, Played, answer_to, facts_for, judged, on_the_wire, play
from rigs.wires import APIS, DONE, JSON, SSE, Said, sse

CHAT = APIS["chat"]
TOKENS = ["The", " 潮", " 🌊", " pulls", "\r\n", " on", " the", " sea", "."]
GOOD = CHAT.stream(Said(TOKENS))
ANSWERS = {
    "pass": Said(TOKENS),
    "empty_response": Said([], "length", spent=512),
    "incomplete_response": Said(TOKENS, "abort"),
    "token_loop": Said(TOKENS + ["!"] * 300, "length"),
}
OBSERVE = ResponsePolicy(checks=dict.fromkeys(DEFAULT_CHECKS, Action.OBSERVE))


def new_gate(content_type=SSE, api=CHAT, stream=True, **options):
    return answer_to(api.path, api.request(PROMPT, 512) | {"stream": stream}, content_type, **options)


def cut_at(body, cuts):
    return [body[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), len(body)])]


def zipped(chunks):
    packer = zlib.compressobj(wbits=31)
    return [packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH) for chunk in chunks] + [packer.flush()]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("verdict", ANSWERS)
@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_no_split_changes_the_verdict_or_the_bytes(api, verdict, stream, line_end):
    content_type, events = on_the_wire(api, ANSWERS[verdict], stream)
    events = [event.replace(b"\n", line_end) for event in events]
    body, chance = b"".join(events), random.Random(0)
    expected = play(new_gate(content_type, api, stream), events)
    assert expected.verdict == verdict
    assert expected.fault or expected.sent == body
    splits = [[], range(0, len(body), 1 + len(body) // 2000)]
    splits += [chance.choices(range(len(body)), k=chance.randint(1, 40)) for _ in range(10)]
    for cuts in splits:
        played = play(new_gate(content_type, api, stream), cut_at(body, cuts))
        assert played.fault == expected.fault, cuts
        # A fault in the same chunk as the first output is in time to be an HTTP error.
        assert played.sent == expected.sent or (played.fault and not played.open), cuts


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize(("finish", "verdict"), [("stop", "pass"), ("abort", "incomplete_response")])
@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
@pytest.mark.thorough
def test_the_verdict_and_the_bytes_are_the_same_at_every_split(api, finish, verdict, line_end):
    events = [event.replace(b"\n", line_end) for event in api.stream(Said(TOKENS[:3], finish))]
    body, expected = b"".join(events), play(new_gate(api.stream_type, api), events)
    assert expected.fault or expected.sent == body
    for cut in range(len(body) + 1):
        played = play(new_gate(api.stream_type, api), cut_at(body, [cut]))
        assert played.verdict == verdict, cut
        assert played.sent == expected.sent or (played.fault and not played.open), cut


@pytest.mark.parametrize("ending", [[], [DONE[:3]], [GOOD[3][:40]], [b"Internal Server Error\n"]], ids=repr)
def test_a_cut_stream_ends_in_one_error_event_after_whole_events(ending):
    played = play(new_gate(), [*GOOD[:4], *ending])
    assert played.sent.startswith(b"".join(GOOD[:4]))
    assert played.sent.count(b"data:") == 5
    assert Seen(body=played.sent).error_event["error"]["code"] == "incomplete_response"


def test_the_error_comes_in_place_of_the_end_mark():
    played = judged(CHAT, Said(TOKENS), stream=True, extra=CHAT.json_output())
    assert Seen(body=played.sent).error_event["error"]["code"] == "invalid_json"
    assert DONE not in played.sent


def test_a_good_stream_is_held_for_one_token_and_then_never():
    answer = new_gate()
    assert [answer.feed(chunk) for chunk in GOOD] == [0, 0, 3] + [1] * (len(GOOD) - 3)


def test_observing_holds_nothing_and_still_finds_the_fault():
    answer, chunks = new_gate(policy=OBSERVE), CHAT.stream(Said(["!"] * 99, "length"))
    assert answer.open
    assert {answer.feed(chunk) for chunk in chunks} == {1}
    assert [(finding.fault.code, finding.enforced) for finding in answer.judge.findings] == [("token_loop", False)]


def test_a_check_that_is_off_finds_nothing():
    policy = ResponsePolicy(checks=OBSERVE.checks | {"empty_response": Action.OFF})
    assert judged(CHAT, ANSWERS["empty_response"], stream=True, policy=policy).judge.findings == []


def test_pings_do_not_count_as_progress():
    api = APIS["messages"]
    answer = new_gate(api=api)
    answer.feed(b"".join(api.stream(Said(TOKENS, None))))
    before = answer.judge.events
    assert answer.feed(sse({"type": "ping"}, "ping") + b": still here\n\n") == 1
    assert answer.judge.events == before


@pytest.mark.parametrize("said", [Said(TOKENS, None), ANSWERS["token_loop"]], ids=["cut", "loop"])
def test_an_error_event_in_gzip_is_whole_gzip(said):
    chunks = CHAT.stream(said)
    played = play(new_gate(encoding="gzip"), zipped(chunks))
    assert played.fault
    assert gzip.decompress(played.sent) == play(new_gate(), chunks).sent


def test_a_cut_stream_in_one_piece_of_gzip_is_reported():
    played = play(new_gate(encoding="gzip"), [gzip.compress(b"".join(GOOD[:4]))])
    assert Seen(body=gzip.decompress(played.sent)).error_event["error"]["code"] == "incomplete_response"


def test_good_gzip_arrives_byte_for_byte_at_every_split():
    body = b"".join(zipped(GOOD))
    for cut in range(len(body)):
        played = play(new_gate(encoding="gzip"), cut_at(body, [cut]))
        assert (played.verdict, played.sent) == ("pass", body)


def members(chunks):
    return [gzip.compress(chunk, mtime=0) for chunk in chunks]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("verdict", ["pass", "empty_response", "incomplete_response"])
@pytest.mark.parametrize("tail", [b"", gzip.compress(b"", mtime=0)], ids=["no-tail", "an-empty-member"])
def test_gzip_of_several_members_has_one_verdict_at_every_split(verdict, stream, tail):
    content_type, events = on_the_wire(CHAT, ANSWERS[verdict], stream)
    body = b"".join(members(events if stream else cut_at(events[0], [40]))) + tail
    for cut in range(0, len(body), 3):
        played = play(new_gate(content_type, stream=stream, encoding="gzip"), cut_at(body, [cut]))
        assert played.verdict == verdict, cut
        assert played.fault or played.sent == body, cut


def test_a_gzip_member_for_each_event_still_streams_and_can_end_in_an_error():
    played = new_gate(encoding="gzip")
    assert [played.feed(member) for member in members(GOOD[:5])] == [0, 0, 3, 1, 1]
    played.feed(b"", end=True)
    assert gzip.decompress(played.sent) == play(new_gate(), GOOD[:5]).sent


UNJUDGED = {
    "html": ("text/html", "", [b"<p>", b"Hello"]),
    "another-encoding": (SSE, "compress", [b"\x1f\x9d"]),
    **{f"not-{name}": (SSE, name, GOOD) for name in ("br", "deflate", "zstd")},
    "not-gzip": (SSE, "gzip", GOOD),
    "a-gzip-bomb": (JSON, "gzip", [gzip.compress(b" " * (MAX_DECODED_BYTES + 1), 1, mtime=0)]),
    "events-of-text": (SSE, "", [b"data: Hello\n\n"]),
    "a-stray-event": (SSE, "", [*GOOD[:2], b"data: stray\n\n", *GOOD[2:]]),
    "deep-nesting": (JSON, "", [b"[" * 100_000 + b"]" * 100_000]),
    "a-huge-body": (JSON, "", [b'{"a": "', *[b"x" * 65536] * 40, b'"}']),
    "a-huge-event": (SSE, "", [*GOOD[:4], b'data: {"a": "', *[b"x" * 65536] * 40, b'"}\n\n']),
    "too-many-choices": (SSE, "", [sse({"choices": [{"index": n}]}) for n in range(MAX_PARTS + 1)]),
}


@pytest.mark.parametrize(("content_type", "encoding", "chunks"), UNJUDGED.values(), ids=UNJUDGED)
def test_what_we_cannot_read_passes_untouched(content_type, encoding, chunks):
    played = play(new_gate(content_type, encoding=encoding), chunks)
    assert (played.verdict, played.sent == b"".join(chunks), played.judge.bug) == ("unjudged", True, None)


@pytest.mark.parametrize("content_type", [JSON, SSE, "text/plain", ""])
def test_no_body_at_all_is_an_empty_answer(content_type):
    played = Played(facts_for(CHAT.path, CHAT.request(PROMPT, 512)))
    played.tell(Head(200, content_type, end=True))
    assert (played.verdict, played.open) == ("empty_response", False)


def test_an_empty_stream_too_long_to_hold_still_ends_in_an_error():
    nothing = GOOD[0] * 500
    played = play(new_gate(), [nothing] * (MAX_HELD_BYTES // len(nothing) + 2) + CHAT.stream(Said([], "length")))
    assert Seen(body=played.sent).error_event["error"]["code"] == "empty_response"


@contextlib.contextmanager
def traced():
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_memory_stops_growing():
    chance, answer = random.Random(0), new_gate()
    chunks = CHAT.stream(Said([chance.randbytes(2048).hex() for _ in range(MAX_KEPT_CHARS // 4096)], None))
    with traced() as bytes_in_use:
        for chunk in chunks * 10:
            answer.machine.handle(Chunk(chunk))
        assert bytes_in_use() < 1.5 * MAX_KEPT_CHARS
    assert (answer.judge.answer.chars, answer.judge.done) == (10 * MAX_KEPT_CHARS, False)


@pytest.mark.parametrize("when", ["during", "at_end"])
def test_a_detector_that_raises_lets_the_answer_through(when):
    answer, detector = new_gate(), Detector(Code.TOKEN_LOOP, **{when: lambda answer, facts: 1 / 0})
    judge = answer.judge
    answer.machine.judge = Judge(judge._dialect, judge._facts, judge._checks, judge._framer, [detector])
    played = play(answer, GOOD)
    assert (played.sent, answer.judge.unjudged) == (b"".join(GOOD), "internal_error")
    assert isinstance(answer.judge.bug, ZeroDivisionError)
