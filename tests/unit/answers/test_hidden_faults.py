"""A fault is found in a burst, in any encoding and in a broken event. A good answer in the same form is untouched."""

import gzip
import json
import zlib

import brotli
import pytest
import zstandard

from inferenceguard_filters.answers import encoding
from inferenceguard_filters.answers.holdback import MAX_HELD_BYTES
from inferenceguard_filters.answers.tally import Tally
from inferenceguard_filters.contract.policy.responses import Action, ResponsePolicy
from rigs.client import Seen
from rigs.judging import PROMPT, STRICT, answer_to, on_the_wire, play
from rigs.wires import APIS, DONE, SSE, Said, sse

CHAT = APIS["chat"]
TOKENS = ["The", " moon", " pulls", " on", " the", " sea", "."]
GOOD = CHAT.stream(Said(TOKENS))
PACKERS = {
    "gzip": gzip.compress,
    "br": lambda plain: brotli.compress(plain, quality=1),
    "deflate": zlib.compress,
    "zstd": zstandard.compress,
}


def new_answer(content_type=SSE, api=CHAT, stream=True, **options):
    return answer_to(api.path, api.request(PROMPT, 512) | {"stream": stream}, content_type, **options)


def burst(finish):
    events = CHAT.stream(Said([f" {number}" for number in range(700)], finish))
    body = b"".join(event.replace(b"{", b"{" + b" " * 1500, 3) for event in events)
    assert len(body) > MAX_HELD_BYTES + 100_000
    return body


@pytest.mark.parametrize(("finish", "verdict"), [("stop", "pass"), ("abort", "incomplete_response")])
def test_a_burst_that_ends_inside_an_event_goes_out_and_is_still_judged(finish, verdict):
    body, played = burst(finish), new_answer()
    assert played.feed(body[: MAX_HELD_BYTES + 999]) == 1, "Envoy reads no more while its buffer is full"
    play(played, [body[MAX_HELD_BYTES + 999 :]])
    assert played.verdict == verdict
    assert Seen(body=played.sent).error_event if played.fault else played.sent == body


def test_no_error_event_is_written_inside_an_event():
    played = play(new_answer(), [burst("stop")[: MAX_HELD_BYTES + 999]])
    assert (played.verdict, played.last_bytes) == ("incomplete_response", None)


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize(("finish", "verdict"), [("stop", "pass"), (None, "incomplete_response")])
def test_a_burst_in_one_compressed_chunk_is_judged(name, finish, verdict):
    packed = PACKERS[name](burst(finish))
    played = play(new_answer(encoding=name), [packed])
    assert played.verdict == verdict
    assert played.fault or played.sent == packed


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(("said", "verdict"), [(Said(TOKENS), "pass"), (Said([], "length"), "empty_response")])
def test_an_encoded_answer_has_one_verdict_at_every_split(name, stream, said, verdict):
    content_type, events = on_the_wire(CHAT, said, stream)
    body = PACKERS[name](b"".join(events))
    for cut in range(0, len(body), 5):
        played = play(new_answer(content_type, stream=stream, encoding=name), [body[:cut], body[cut:]])
        assert (played.verdict, played.sent) == (verdict, b"" if played.fault else body), cut


@pytest.mark.parametrize("name", PACKERS)
def test_a_bomb_is_not_decoded_far(name):
    decoder = encoding.for_header(name)
    assert len(decoder.decode(PACKERS[name](bytes(24 << 20)), 1 << 20)) < 10 << 20
    assert decoder.failed


def flushed(chunks):
    packer = brotli.Compressor()
    return [packer.process(chunk) + packer.flush() for chunk in chunks] + [packer.finish()]


@pytest.mark.parametrize("said", [Said(TOKENS, None), Said(TOKENS, "abort")], ids=["cut", "aborted"])
def test_brotli_streams_and_can_end_in_an_error_event(said):
    chunks = CHAT.stream(said)
    played = play(new_answer(encoding="br"), flushed(chunks))
    assert (played.open, played.verdict) == (True, "incomplete_response")
    assert brotli.decompress(played.sent) == play(new_answer(), chunks).sent


def test_brotli_is_cut_where_no_ending_can_follow():
    body = b"".join(flushed(CHAT.stream(Said(TOKENS, "abort"))))
    endings = set()
    for cut in range(len(body)):
        played = play(new_answer(encoding="br"), [body[:cut], body[cut:]])
        endings.add(bool(played.last_bytes))
        assert not played.last_bytes or Seen(body=brotli.decompress(played.sent)).error_event
    assert endings == {True, False}


BROKEN = {
    "cut-short": GOOD[3][:60] + b"\n\n",
    "only-its-end": b"data: " + GOOD[3][-50:],
    "two-run-together": GOOD[3][:60] + GOOD[4],
    "a-bare-quote": GOOD[3].replace(b"pulls", b'"pulls'),
    "a-raw-line-break": GOOD[3].replace(b"pulls", b"\npulls"),
}


@pytest.mark.parametrize("place", [0, 1, 4, len(GOOD) - 1])
@pytest.mark.parametrize("broken", BROKEN.values(), ids=BROKEN)
def test_a_broken_event_never_reaches_the_caller(broken, place):
    played = play(new_answer(), [*GOOD[:place], broken, *GOOD[place:]])
    assert (played.verdict, played.open) == ("incomplete_response", place > 1)
    assert played.sent.removesuffix(played.last_bytes or b"") == b"".join(GOOD[:place]) * played.open


def test_a_broken_event_that_is_observed_is_reported_once_and_passes():
    policy = ResponsePolicy(checks=dict.fromkeys(STRICT.checks, Action.OBSERVE))
    chunks = [*GOOD[:4], *BROKEN.values(), *GOOD[4:]]
    played = play(new_answer(policy=policy), chunks)
    assert played.sent == b"".join(chunks)
    assert [found.fault.code for found in played.judge.findings] == ["incomplete_response"]


HARMLESS = [b"data: ping\n\n", b"data: [KEEP-ALIVE]\n\n", b"data: {heartbeat}\n\n", b"OK\n", b"data: 12:00\n\n"]


@pytest.mark.parametrize("place", [0, 1, 4, len(GOOD) - 1])
@pytest.mark.parametrize("line", [*HARMLESS, GOOD[3][:-1] + GOOD[4], b"event: note\ndata: a: b\n\n"])
def test_a_harmless_line_is_no_fault(line, place):
    chunks = [*GOOD[:place], line, *GOOD[place:]]
    assert play(new_answer(), chunks).sent == b"".join(chunks)


def test_a_ping_in_words_does_not_switch_the_checks_off():
    assert play(new_answer(), [HARMLESS[0], *CHAT.stream(Said([], "length"))]).verdict == "empty_response"


def test_the_error_event_of_responses_takes_the_next_number():
    deltas = [{"type": "response.output_text.delta", "delta": one} for one in TOKENS]
    events = [*deltas, {"type": "error", "message": "boom"}]
    body = b"".join(sse(event | {"sequence_number": number}) for number, event in enumerate(events, 3))
    body = body.replace(b'data: {"type": "error"', b'data: ping\n\ndata: {"type": "error"')
    played = play(new_answer(api=APIS["responses"]), [body[:400], body[400:]])
    numbers = [json.loads(line[5:])["sequence_number"] for line in played.sent.splitlines() if line[:7] == b"data: {"]
    assert b"ping" in played.sent
    assert (played.verdict, numbers) == ("engine_error", list(range(3, 11)))


@pytest.mark.parametrize(
    ("body", "counts"),
    [
        (b'{"usage": {"prompt_tokens": 35, "completion_tokens":1600}, "prompt_logprobs": []}', (35, 1600)),
        (b'{"text": "\\"completion_tokens\\": 9,", "max_output_tokens": 99}', (None, None)),
        (b'{"usage": {"input_tokens": 5, "cache_read_input_tokens": 30, "output_tokens": 0}}', (35, 0)),
        (b'{"usage": {"input_tokens": 35, "output_tokens": 70}, "tools": [{"output_tokens": 1}]}', (35, 70)),
        (b'{"prompt_eval_count": 35, "eval_count": 70}', (35, 70)),
        (json.dumps([{"meta_info": {"prompt_tokens": 10, "completion_tokens": 25}}] * 2).encode(), (20, 50)),
        (b"".join(sse({"usage": {"completion_tokens": count}}) for count in (9, 10)) + DONE, (None, 10)),
    ],
)
def test_token_counts_are_found_at_every_split(body, counts):
    for cut in range(len(body)):
        tally = Tally()
        tally.feed(body[:cut])
        tally.feed(body[cut:])
        assert (tally.usage.prompt_tokens, tally.usage.completion_tokens) == counts, cut
