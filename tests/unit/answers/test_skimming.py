"""A token that takes the short way changes nothing: not a byte, not a verdict, and not what the judge knows."""

import json
import random

import pytest

from inferenceguard_filters.answers import signals
from inferenceguard_filters.detectors.token_loop import LOOP_TOKENS
from rigs import wires
from rigs.judging import DEFAULT, PROMPT, Played, facts_for, play
from rigs.real.recordings import recorded
from rigs.wires import Said

CHAT = wires.Chat()
# Among them are the frame's own words, and all that JSON or SSE gives a meaning to.
TOKENS = [" the", " moon", " pulls", ".", " 潮", "汐", "é", "😀", "content", "demo", "c1", "data: "]
TOKENS += ["", " ", "\n\n", "\r", "\x00", '"', "\\", ",", ":", '","', "{", "}"]


def sentence(count):
    return [f" w{number}" for number in range(count)]


def started(path, request, content_type, *, skims=True):
    played = Played(facts_for(path, request), DEFAULT, metered=True)
    played.may_skim = skims
    played.tell(signals.Head(200, content_type))
    return played


def chat():
    return started(CHAT.path, CHAT.request(PROMPT, 512) | {"stream": True}, wires.SSE)


def all_that_is_known(played):
    played.machine.catch_up()
    judge, answer = played.judge, played.judge.answer
    texts = [
        (prose.whole(), prose.pieces, prose.streak, prose is choice.latest)
        for choice in answer.choices.values()
        for prose in (choice.text, choice.reasoning, *(call.arguments for call in choice.calls.values()))
    ]
    counts = judge.events, judge.good_bytes, judge.good_chars, answer.pieces, answer.usage, judge.tally.received
    return played.sent, played.chunks_read, played.actions, played.timers, judge.last_event, texts, counts


def skimmed_with_no_effect(path, request, content_type, chunks, *, ends=True):
    both = [started(path, request, content_type, skims=skims) for skims in (True, False)]
    for played in both:
        if ends:
            play(played, chunks)
        else:
            for chunk in chunks:
                played.feed(chunk)
    assert all_that_is_known(both[0]) == all_that_is_known(both[1])
    return both[0].skimmed


@pytest.mark.parametrize("api", wires.APIS.values(), ids=wires.APIS)
def test_any_stream_is_judged_as_it_would_be_the_long_way(api):
    for seed in range(40):
        draw = random.Random(seed)
        parts = [draw.choices(TOKENS, k=draw.choice((0, 20, 70))) for _ in range(3)]
        parts[0] += ["!"] * draw.choice((0, 0, 80))
        said = Said(parts[0], draw.choice(("stop", "length", None)), parts[1], parts[2] or None)
        chunks = []
        for event in api.stream(said):
            cut = draw.randrange(len(event)) if draw.random() < 0.05 else 0
            chunks += [event[:cut], event[cut:]] if cut else [event]
            if len(chunks) > 1 and draw.random() < 0.05:
                chunks[-2:] = [b"".join(chunks[-2:])]
        ends = draw.random() < 0.7
        chunks = chunks if ends else chunks[: draw.randrange(len(chunks) + 1)]
        request = api.request(PROMPT, 512) | {"stream": True}
        skimmed_with_no_effect(api.path, request, api.stream_type, chunks, ends=ends)


@pytest.mark.parametrize("engine", ["vllm", "sglang", "ollama"])
def test_so_is_every_stream_that_a_real_engine_sent(engine):
    skimmed = 0
    for row in recorded(engine).values():
        if (upstream := row["upstream"])["status"] == 200 and "frames" in upstream:
            chunks = [frame.encode() for frame in upstream["frames"]]
            skimmed += skimmed_with_no_effect(row["path"], row["request"], upstream["content_type"], chunks)
    assert skimmed


@pytest.mark.parametrize("part", ["text", "reasoning", "arguments"])
def test_most_tokens_take_the_short_way(part):
    assert play(chat(), CHAT.stream(Said(**{part: sentence(300)}))).skimmed >= 280


@pytest.mark.parametrize("escaped", [True, False])
def test_whether_or_not_the_engine_escapes_its_text(escaped):
    frame = CHAT.stream(Said(["<token>"]))[1]
    tokens = (json.dumps(chr(0x6F6E + number), ensure_ascii=escaped).encode() for number in range(300))
    assert play(chat(), [frame.replace(b'"<token>"', token) for token in tokens]).skimmed >= 280


@pytest.mark.parametrize(
    "inside",
    [
        b'"a","reasoning":"b"',
        b'"a"}}],"error":"no","x":[{"y":{"z":"b"',
        b'"a\n\ndata: b"',
        b'"',
        b'""',
        b'"\\ud83d"',
    ],
)
def test_an_event_that_only_begins_and_ends_like_a_token_takes_the_long_way(inside):
    played, events = chat(), CHAT.stream(Said([*sentence(12), "<token>"], None))
    for event in events[:-1]:
        played.feed(event)
    assert not played.machine.skims(events[-1].replace(b'"<token>"', inside))
    assert played.machine.skims(events[-1])


@pytest.mark.parametrize("sound_tokens", range(30, 66))
def test_a_run_of_nan_is_caught_as_soon_wherever_it_starts(sound_tokens):
    played = play(chat(), CHAT.stream(Said(sentence(sound_tokens) + ["!"] * 200)))
    assert played.verdict == "token_loop"
    assert played.sent.count(b'"!"') < LOOP_TOKENS + 8
