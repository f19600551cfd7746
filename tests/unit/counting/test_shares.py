"""The rules that keep one caller's work from delaying another's, with no process."""

import json
import random
from types import SimpleNamespace

import pytest

from inferenceguard_filters.budget import cost
from inferenceguard_filters.counting import runs
from inferenceguard_filters.counting.encoder import Encoder
from inferenceguard_filters.dialects.request import Text
from inferenceguard_filters.workers.turns import Turns
from rigs.client import question
from rigs.counting import counter, policy, vocabulary


def _served(flows, count):
    """Each flow is (guard, name, cost), and has jobs without end."""
    turns, served = Turns(), []
    for guard, name, seconds in flows:
        turns.put_nowait(SimpleNamespace(guard=guard, name=name, cost=seconds))
    for _ in range(count):
        turns.put_nowait(turn := turns.get_nowait())
        served.append(turn)
    return served


def _share(served, name):
    return sum(turn.cost for turn in served if turn.name == name) / sum(turn.cost for turn in served)


def test_a_short_job_passes_long_ones_that_came_first():
    assert _served([*(("g", key, 100) for key in range(50)), ("g", "short", 1)], 1)[0].name == "short"


def test_callers_get_equal_time_whatever_their_jobs_cost():
    assert _share(_served([("g", "long", 20), ("g", "short", 1)], 2000), "long") == pytest.approx(0.5, abs=0.02)


def test_a_guard_gains_nothing_by_having_many_callers():
    flows = [*(("crowded", key, 5) for key in range(100)), ("quiet", "alone", 1)]
    assert _share(_served(flows, 2000), "alone") == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("body", "cheap"),
    [
        pytest.param(question("word, " * 7000), True, id="40-kb-of-prose"),
        pytest.param(question('{"a": ["\\\\", 1]}, ' * 1500), True, id="json-inside-a-message"),
        pytest.param({"input": ["a"] * 5000}, False, id="tiny-inputs"),
        pytest.param({"input": ["\\"] * 400}, False, id="inputs-that-end-in-a-backslash"),
        pytest.param({"input": [[1]] * 300}, False, id="lists-of-token-ids"),
        pytest.param({"messages": [{}] * 300}, False, id="empty-messages"),
        pytest.param(b"[" * 900 + b"]" * 900, False, id="deep"),
        pytest.param(b'{%s"a":1}' % (b'"a":1,' * 300), False, id="equal-keys"),
    ],
)
def test_the_loop_reads_a_body_by_its_cost(body, cheap):
    assert cost.is_cheap(body if isinstance(body, bytes) else json.dumps(body).encode(), counts_words=False) is cheap


@pytest.mark.parametrize("alphabet", ["a", " ", "ACGT", "0123456789", "-=_", "東京", "e\u0301"])
@pytest.mark.thorough
def test_a_long_run_is_counted_in_blocks_and_its_bounds_hold(alphabet):
    guard = policy()
    text = "Read " + "".join(random.Random(0).choices(alphabet, k=4 * runs.BLOCK_CHARS))
    whole = Encoder(vocabulary(guard.model.tokenizer, False)).count(text)
    count = counter(guard).count(Text(text, add_special_tokens=False))
    assert not count.exact
    assert whole - 32 <= count.low <= whole <= count.high <= whole + 32


@pytest.mark.parametrize("unit", ["word ", "東京の天気は？", "aGVsbG8+Pz8/", '{"a":1},'])
def test_long_text_that_tokenizers_split_is_not_cut(unit):
    assert not list(runs.cuts_in(unit * 50_000))
