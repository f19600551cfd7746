"""The answer's state machine: its transitions as tables, and its promises under any order of events."""

import random

import pytest

from inferenceguard_filters.answers import signals
from inferenceguard_filters.answers.machine import Phase
from inferenceguard_filters.answers.signals import Chunk, Closed, Head, Overloaded, Probed, Rang, Timer, Trailers
from inferenceguard_filters.contract.policy.responses import Action, ResponsePolicy, Watch
from rigs.client import Seen
from rigs.judging import PROMPT, STRICT, Played, facts_for, on_the_wire
from rigs.wires import APIS, JSON, SSE, Said

CHAT = APIS["chat"]
TOKENS = ["The", " moon", " pulls", " on", " the", " sea", "."]
GOOD = CHAT.stream(Said(TOKENS))
ROLE, TEXT, REST = GOOD[0], b"".join(GOOD[1:4]), b"".join(GOOD[4:])
EMPTY = b"".join(CHAT.stream(Said([], "length", spent=512)))
ABORTED = b"".join(CHAT.stream(Said([], "abort"))[1:])
PING = b": ping\n\n"
OK = Head(200, SSE)


def rules(**changes):
    return STRICT.model_copy(update=changes)


DEFAULT = rules(first_output_timeout_is_firm=False, idle_timeout_is_firm=False)
OBSERVE = ResponsePolicy(checks=dict.fromkeys(STRICT.checks, Action.OBSERVE))


def after(*steps, policy=DEFAULT, stream=True, api=CHAT, **options):
    """A step is an event, the bytes of a chunk, or seconds to wait."""
    played = Played(facts_for(api.path, api.request(PROMPT, 512) | {"stream": stream}), policy, **options)
    for step in steps:
        if isinstance(step, int | float):
            played.wait(step)
        else:
            played.tell(Chunk(step) if isinstance(step, bytes) else step)
    return played


def names(actions):
    return [type(action).__name__ for action in actions if not isinstance(action, signals.SetTimer | signals.Progress)]


HELD, RELEASED, FAILED, LET_GO = [OK, ROLE], [OK, ROLE, TEXT], [OK, ROLE, TEXT, ABORTED], [Head(500, JSON)]
TRANSITIONS = {
    "a-200-is-held": ([], OK, Phase.HELD, []),
    "an-engines-own-error-is-let-go": ([], Head(400, JSON), Phase.LET_GO, ["Refund", "SendHead"]),
    "its-failure-may-be-retried": ([], Head(503, JSON), Phase.LET_GO, ["Report", "Refund", "SendFailure"]),
    "the-gateways-is-not-its": ([], Head(503, JSON, from_engine=False), Phase.LET_GO, ["Refund", "SendHead"]),
    "a-hung-replica-is-given-up": ([], signals.Hung(), Phase.FAILED, ["Report", "Refund", "Refuse"]),
    "in-mid-stream-too": (RELEASED, signals.Hung(), Phase.FAILED, ["Report", "Abort"]),
    "another-format-is-let-go": ([], Head(200, "audio/wav"), Phase.LET_GO, ["SendHead"]),
    "no-body-is-refused": ([], Head(200, SSE, end=True), Phase.ENDED, ["Report", "Refund", "Refuse"]),
    "a-caller-that-leaves-before-the-head-pays": ([], Closed(), Phase.ENDED, []),
    "a-hang-up-after-the-head-is-free": (HELD, Closed(), Phase.ENDED, ["RefundHangUp"]),
    "after-pings-alone-too": ([OK, 15, PING], Closed(), Phase.ENDED, ["RefundHangUp"]),
    "output-releases": (HELD, Chunk(TEXT), Phase.RELEASED, ["SendHead", "Release"]),
    "a-whole-answer-is-let-go": (HELD, Chunk(TEXT + REST), Phase.LET_GO, ["SendHead", "Release"]),
    "an-early-fault-is-refused": ([OK], Chunk(EMPTY), Phase.FAILED, ["Report", "Refund", "Refuse"]),
    "trailers-end-an-empty-answer": (HELD, Trailers(), Phase.ENDED, ["Report", "Refund", "Refuse"]),
    "half-an-event-waits": (RELEASED, Chunk(REST[:20]), Phase.RELEASED, []),
    "a-late-fault-aborts": (RELEASED, Chunk(ABORTED), Phase.FAILED, ["Report", "Abort"]),
    "a-body-cut-short-aborts": (RELEASED, Chunk(b"", end=True), Phase.ENDED, ["Report", "Abort"]),
    "a-caller-that-leaves-later-pays": (RELEASED, Closed(), Phase.ENDED, []),
    "a-fault-after-pings-alone-is-free": ([OK, 15, PING], Chunk(EMPTY), Phase.FAILED, ["Report", "Refund", "Abort"]),
    "overload-lets-go-of-what-has-begun": ([*RELEASED, REST[:20]], Overloaded(), Phase.LET_GO, ["Release"]),
    "but-not-of-what-has-not": (HELD, Overloaded(), Phase.HELD, []),
    "a-good-end": (RELEASED, Chunk(REST, end=True), Phase.ENDED, ["Release"]),
    "after-a-fault-chunks-are-dropped": (FAILED, Chunk(TEXT), Phase.FAILED, ["Drop"]),
    "after-a-fault-timers-are-ignored": (FAILED, Rang(Timer.SILENCE), Phase.FAILED, []),
    "once-let-go-chunks-pass": (LET_GO, Chunk(EMPTY), Phase.LET_GO, ["Release"]),
    "once-let-go-timers-are-ignored": (LET_GO, Rang(Timer.SILENCE), Phase.LET_GO, []),
    "a-late-probe-is-ignored": ([*RELEASED, 30, Closed()], Probed(working=False), Phase.ENDED, []),
}


@pytest.mark.parametrize(("before", "event", "state", "actions"), TRANSITIONS.values(), ids=TRANSITIONS)
def test_transitions(before, event, state, actions):
    played = after(*before)
    assert (names(played.tell(event)), played.machine.phase) == (actions, state)


def test_first_output_lets_go_of_a_stream_that_has_begun():
    played = after(OK, ROLE, TEXT + REST[:20], policy=rules(watch=Watch.FIRST_OUTPUT))
    assert (played.machine.phase, played.sent) == (Phase.LET_GO, ROLE + TEXT + REST[:20])


WORKING = [30, Probed(working=True)]
FIRM = rules(first_output_timeout_seconds=40, idle_timeout_seconds=10)
SILENCES = {
    "no-sign-before-output": (DEFAULT, HELD, 300),
    "no-sign-before-the-head": (DEFAULT, [], 300),
    "no-sign-after-output": (DEFAULT, RELEASED, 120),
    "the-deadline-counts-from-the-last-sign": (DEFAULT, [*RELEASED, *WORKING * 20], 120),
    "and-before-output-too": (DEFAULT, [*HELD, *WORKING * 20], 300),
    "output-starts-it-again": (DEFAULT, [*RELEASED, 100, GOOD[4]], 120),
    "even-a-working-replica-has-an-hour": (DEFAULT, [*RELEASED, *WORKING * 119], 30),
    "a-first-deadline-that-was-set": (FIRM, HELD, 40),
    "an-idle-deadline-that-was-set": (FIRM, RELEASED, 10),
    "pings-are-not-output": (FIRM, [*HELD, 5, PING], 35),
}


@pytest.mark.parametrize(("policy", "before", "seconds"), SILENCES.values(), ids=SILENCES)
def test_how_long_a_silence_may_last(policy, before, seconds):
    played = after(*before, seconds - 1, policy=policy)
    assert played.fault is None
    played.wait(1)
    assert (played.verdict, played.fault.status) == ("stalled", 504)


def test_a_deadline_that_was_set_asks_no_questions():
    assert "Probe" not in names(after(*HELD, 299, policy=STRICT).actions)


def test_an_answer_that_is_not_streamed_has_the_whole_timeout():
    assert [after(seconds, stream=False).fault is None for seconds in (3599, 3600)] == [True, False]


def test_a_replica_that_the_probe_finds_broken_fails_at_once():
    played = after(*HELD, 30, Probed(working=False))
    assert (played.verdict, played.open, played.fault.blames_replica) == ("stalled", False, True)


def test_output_outweighs_a_probe_that_was_on_its_way():
    assert after(*HELD, 30, TEXT, Probed(working=False)).fault is None


def test_silence_after_the_finish_is_no_stall():
    assert after(OK, b"".join(GOOD[:-1]), 4000).fault is None


def test_silence_that_a_slow_reader_could_cause_is_a_question_even_under_a_deadline():
    played = after(*RELEASED, GOOD[4], *WORKING * 10, policy=FIRM, buffer_bytes=len(ROLE))
    assert (played.fault, names(played.actions).count("Probe")) == (None, 10)


def test_an_observed_stall_is_reported_once_and_the_answer_passes():
    played = after(*HELD, 4000, TEXT, 4000, REST, policy=OBSERVE)
    reports = [(action.fault.code, action.enforced) for action in played.actions if isinstance(action, signals.Report)]
    assert (reports, played.sent) == ([("stalled", False)], b"".join(GOOD))


NOTHING = CHAT.stream(Said([""]))[1]
PINGS = {
    "early-pings-are-held": ([OK, PING, 14, PING], False),
    "a-later-ping-passes": ([OK, 10, PING, 10, PING], True),
    "so-does-a-first-one-that-comes-late": ([OK, 15, PING], True),
    "so-do-empty-chunks": ([OK, ROLE, 15, NOTHING], True),
    "silence-alone-is-held": ([OK, ROLE, PING, 100], False),
    "a-late-opening-is-no-ping": ([OK, 20, ROLE, NOTHING], False),
    "but-what-follows-it-is": ([OK, 20, ROLE, 5, NOTHING], True),
    "half-an-event-is-no-ping": ([OK, 20, ROLE[:30]], False),
    "nor-is-the-start-of-a-loop": ([OK, ROLE, 20, *CHAT.stream(Said(["!"] * 5))[1:4]], False),
    "nor-is-the-end-of-an-empty-answer": ([OK, ROLE, 20, *CHAT.stream(Said([], "length"))[1:]], False),
}


@pytest.mark.parametrize(("steps", "passes"), PINGS.values(), ids=PINGS)
def test_which_pings_pass(steps, passes):
    played = after(*steps)
    assert (played.open, played.sent) == (passes, b"".join(step for step in steps if type(step) is bytes) * passes)


def test_forced_tokens_that_decode_to_nothing_are_not_held():
    played = Played(facts_for(CHAT.path, CHAT.request(PROMPT, 512) | {"stream": True, "ignore_eos": True}))
    played.tell(OK)
    assert [played.feed(chunk) for chunk in (ROLE, NOTHING, NOTHING)] == [0, 2, 1]


def test_white_space_before_a_json_document_is_a_ping():
    (body,) = on_the_wire(CHAT, Said(TOKENS), stream=False)[1]
    played = after(Head(200, JSON), b"\n", 15, b" \n", stream=False)
    assert played.sent == b"\n \n"
    played.feed(body, end=True)
    assert (played.verdict, played.sent) == ("pass", b"\n \n" + body)


def test_a_fault_after_pings_is_one_error_event():
    played = after(OK, 15, PING, EMPTY)
    assert Seen(body=played.sent).error_event["error"]["code"] == "empty_response"


@pytest.mark.parametrize(("then", "verdict"), [(PING, "stalled"), (GOOD[4], "pass")], ids=["a-ping", "output"])
def test_a_stall_waits_for_the_next_ping_to_carry_its_error(then, verdict):
    played = after(*RELEASED, 5, PING, 5, policy=FIRM)
    assert played.fault is None
    played.feed(then)
    assert (played.verdict, bool(Seen(body=played.sent).error_event)) == (verdict, verdict != "pass")


ANSWERS = [Said(TOKENS), Said([], "length", spent=512), Said(TOKENS, "abort"), Said(TOKENS + ["!"] * 200, "length")]
POLICIES = [DEFAULT, FIRM, OBSERVE, rules(watch=Watch.FIRST_OUTPUT), ResponsePolicy(checks={})]
INTERRUPTIONS = [5, 20, 40, 400, Probed(True), Probed(False), Overloaded()]


def random_steps(chance, api, stream):
    content_type, events = on_the_wire(api, chance.choice(ANSWERS), stream)
    body = b"".join(events)[: chance.choice([None, None, chance.randrange(2000)])]
    cuts = sorted(chance.choices(range(len(body) + 1), k=chance.randrange(20)))
    chunks = [Chunk(body[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    steps = [Head(chance.choice([200] * 9 + [503]), content_type), *chunks]
    for _ in range(chance.randrange(6)):
        steps.insert(chance.randint(0, len(steps)), chance.choice(INTERRUPTIONS))
    return [*steps, chance.choice([Chunk(b"", end=True), Trailers()]), 4000, Probed(False), Closed()], body


@pytest.mark.parametrize("seed", range(10))
def test_every_byte_is_released_once_and_in_order_or_there_is_exactly_one_error(seed):
    chance, outcomes = random.Random(seed), set()
    for _ in range(200):
        api, stream, policy = chance.choice(list(APIS.values())), chance.random() < 0.8, chance.choice(POLICIES)
        steps, body = random_steps(chance, api, stream)
        played = after(*steps, policy=policy, stream=stream, api=api)
        seen = [name for name in names(played.actions) if name in ("SendHead", "SendFailure", "Refuse", "Abort")]
        outcomes.add(tuple(seen))
        assert played.machine.phase is Phase.ENDED
        assert names(played.actions).count("Refund") <= 1
        if played.fault:
            assert Action.ENFORCE in policy.checks.values()
            assert body.startswith(played.sent.removesuffix(played.last_bytes or b""))
            assert played.open or not played.sent
            reports = [action for action in played.actions if isinstance(action, signals.Report) and action.enforced]
            assert [report.fault for report in reports] == [played.fault]
        else:
            assert played.sent == body
    assert outcomes == {("SendHead",), ("SendFailure",), ("Refuse",), ("SendHead", "Abort")}
