"""The driver's clock and books keep up with tokens that take the short way."""

import asyncio
from unittest.mock import Mock

import pytest
from prometheus_client import CollectorRegistry

from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.attempts.driver import AnswerDriver
from inferenceguard_filters.attempts.ledger import Ledger
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.dialects import DIALECTS
from inferenceguard_filters.quotas.memory import MemoryStore
from inferenceguard_filters.telemetry.metrics import Telemetry
from rigs import wires
from rigs.judging import PROMPT, facts_for
from rigs.virtual_time import VirtualLoop

CHAT = wires.Chat()
TOKENS = [f" w{number}" for number in range(30)]
RULES = {"checks": {"stalled": "Enforce"}, "idle_timeout_seconds": 5, "idle_timeout_is_firm": True}


def after_some_tokens(silent_seconds):
    """Returns the driver and its transport, once the stream has been silent for so long and then stopped."""

    async def stream():
        state = ProcessorState(Telemetry(CollectorRegistry()), MemoryStore())
        policy = Policy.model_validate({"name": "default/demo", "responses": RULES})
        facts = facts_for(CHAT.path, CHAT.request(PROMPT, 512) | {"stream": True})
        ledger = Ledger(state, Arrival(policy, DIALECTS["chat"], {}), facts, policy.responses, {}, None, 0, 0)
        driver = AnswerDriver(state, ledger, transport := Mock(is_blocked=False))
        driver.start()
        driver.head(200, {"content-type": wires.SSE})
        for event in CHAT.stream(wires.Said(TOKENS, finish=None)):
            await asyncio.sleep(0.1)
            if not (was_skimmed := driver.skims(event)):
                driver.chunk(event, end=False)
        assert was_skimmed
        await asyncio.sleep(silent_seconds)
        driver.stop()
        return driver, transport

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(stream())


@pytest.mark.parametrize(("silent_seconds", "is_stalled"), [(4.9, False), (5.1, True)])
def test_a_silence_is_timed_from_the_last_token(silent_seconds, is_stalled):
    assert after_some_tokens(silent_seconds)[1].abort.called == is_stalled


def test_the_books_of_a_stream_that_is_left_hold_all_that_went_out():
    assert after_some_tokens(0)[0].machine.judge.answer.choices[0].text.whole() == "".join(TOKENS)
