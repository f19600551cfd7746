"""Envoy ejects a replica that it cannot reach, and no other: a prompt must not be able to empty a pool."""

import threading

import pytest

from rigs.client import question
from rigs.engine import GOOD_TOKENS, chat_stream


@pytest.mark.parametrize("ending", ["our-cut", "a-hang-up"])
def test_streams_that_break_in_mid_answer_eject_nobody(pair, ending):
    first, second = pair.engines
    begun = threading.Event()
    tokens = [*GOOD_TOKENS, lambda: begun.wait(30), *(["!"] * 20_000 if ending == "our-cut" else [])]
    breaking = chat_stream(tokens, gap_seconds=0.0002, then="reset")
    first.play(breaking)
    for _ in range(12):
        begun.clear()
        pair.ask(question(stream=True), on_piece=lambda _: begun.set())
    # Round robin gives each replica half of the requests, unless one was out for a time.
    assert (len(first.received), len(second.received)) == (6, 6)
