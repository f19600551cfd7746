"""A replica with NaN logits and a healthy one that reasons unseen both answer a canary with silence."""

import threading

import pytest

from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_operator.health.canaries import canaries_for
from inferenceguard_operator.health.probe import SpeechHistory, probe
from inferenceguard_operator.spec.health import Health
from rigs import replicas
from rigs.engine import chat_reply, chat_stream, chunk, json_reply, stream_reply

CANARIES = {canary.name: canary for canary in canaries_for(Health(), ModelPolicy(names=("demo",)))}
DAYS = ["Monday", ", Tuesday", ", Wednesday", ", Thursday"]
EMPTY = ("broken", "empty_response")


def raw(text, **usage):
    return json_reply({"choices": [{"text": text, "finish_reason": "length"}], "usage": usage})


NO_RAW, NOTHING, WORDS = json_reply({}, 404), chat_reply(None, "length"), chat_reply("Monday,", "length")
ENDLESS_SILENCE = stream_reply([chunk({"role": "assistant"})], then="hang")


class Scripted:
    """A replica with one reply for the canary, one for a few tokens of chat, and one for a few of raw text."""

    def __init__(self, replica):
        self.replica, self.speech = replica, SpeechHistory()

    async def ask(self, long, chat, text, name="answer", timeout_seconds=60):
        self.replica.canaries.clear()
        self.replica.behaviour = lambda sent: (
            long if sent.json.get("stream") else text if "prompt" in sent.json else chat
        )
        return await probe([self.replica.address], CANARIES[name], Access(), self.speech, timeout_seconds, 0.01)

    @property
    def budgets(self):
        return sorted(sent.json["max_tokens"] for sent in self.replica.canaries)


@pytest.fixture
def scripted():
    with replicas.Replica() as replica:
        yield Scripted(replica)


@pytest.mark.parametrize("name", ["answer", "tool-call", "long-prefix", "any-answer"])
async def test_a_mute_replica_is_broken_after_twelve_tokens(scripted, name):
    assert await scripted.ask(ENDLESS_SILENCE, NOTHING, raw(""), name) == EMPTY
    assert await scripted.ask(ENDLESS_SILENCE, NOTHING, raw(""), name) == EMPTY
    assert scripted.budgets[:2] == [4, 8]
    assert scripted.speech.mute == {scripted.replica.address}


async def test_a_mute_replica_gets_no_long_request_until_it_is_mended(scripted):
    scripted.speech.mute.add(scripted.replica.address)
    assert (await scripted.ask(ENDLESS_SILENCE, NOTHING, raw("")), scripted.budgets) == (EMPTY, [4, 8])
    assert (await scripted.ask(chat_stream(DAYS), WORDS, raw(" Tuesday"))).verdict == "passed"
    assert not scripted.speech.mute


async def test_silence_in_mid_answer(scripted):
    stops = stream_reply([chunk({"content": "Monday"})], then="hang")
    assert await scripted.ask(stops, NOTHING, raw("")) == EMPTY


async def test_without_raw_completions_a_replica_is_compared_with_its_past(scripted):
    assert (await scripted.ask(chat_stream(DAYS), WORDS, NO_RAW)).verdict == "passed"
    assert await scripted.ask(ENDLESS_SILENCE, NOTHING, NO_RAW) == EMPTY


@pytest.mark.parametrize(
    ("chat", "text"),
    [
        pytest.param(NOTHING, raw(" Tuesday"), id="hidden-reasoning"),
        pytest.param(NOTHING, NO_RAW, id="hidden-reasoning-and-no-raw-completions"),
        pytest.param(NOTHING, raw("", completion_tokens_details={"reasoning_tokens": 4}), id="counted-in-raw-text-too"),
        pytest.param(chat_reply(None, "length", reasoning="Okay"), raw(""), id="ollama-drops-it-from-completions"),
        pytest.param(json_reply({}, 503), json_reply({}, 503), id="overloaded"),
    ],
)
async def test_a_healthy_replica_is_waited_for(scripted, chat, text):
    def reason():
        threading.Event().wait(0.3)

    for _ in range(2):
        assert (await scripted.ask(chat_stream([reason, *DAYS]), chat, text)).verdict == "passed"


async def test_hidden_reasoning_that_reaches_the_limit_is_held_against_nobody(scripted):
    await scripted.ask(chat_stream(DAYS), NOTHING, raw(" Tuesday"))
    assert (await scripted.ask(chat_stream([], "length"), NOTHING, raw(" Tuesday"))).verdict == "inconclusive"
    assert await scripted.ask(chat_stream([], "length"), NOTHING, raw("")) == EMPTY


@pytest.mark.parametrize("token", ["!", "<unk>"])
async def test_eight_tokens_of_nan_settle_it(scripted, token):
    loop = stream_reply([chunk({"content": token})] * 8, then="hang")
    assert await scripted.ask(loop, WORDS, raw(token * 4)) == ("broken", "token_loop")


NONSENSE = [f" law {number}" for number in range(40)]


@pytest.mark.parametrize(
    ("last_right", "now", "expected"),
    [
        pytest.param(DAYS, NONSENSE, ("wrong", "an answer about something else"), id="nonsense"),
        pytest.param(DAYS, [" and"] * 40, ("broken", "token_loop"), id="a-loop"),
        pytest.param(DAYS, ["The days of the week", *NONSENSE, *DAYS], ("passed", ""), id="long-winded"),
        pytest.param([*NONSENSE, *DAYS], [*NONSENSE, *DAYS], ("passed", ""), id="it-always-begins-so"),
        pytest.param(None, [*NONSENSE, *DAYS], ("passed", ""), id="it-has-no-past"),
    ],
)
async def test_nonsense_that_goes_on_past_the_last_right_answer_is_not_waited_for(scripted, last_right, now, expected):
    if last_right:
        assert (await scripted.ask(chat_stream(last_right), WORDS, raw(" Tuesday"))).verdict == "passed"
    endless = stream_reply([chunk({"content": piece}) for piece in now], then="hang")
    assert (
        await scripted.ask(chat_stream(now) if expected[0] == "passed" else endless, WORDS, raw(" Tuesday")) == expected
    )
