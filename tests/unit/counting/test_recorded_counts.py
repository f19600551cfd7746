"""Our counts against those recorded from vLLM and SGLang."""

import json

import pytest

from inferenceguard_filters.counting.bounds import shape_of
from inferenceguard_filters.dialects.request import Chat
from rigs.counting import DATA, TEMPLATES, counter, counts, policy, read
from rigs.real.recordings import recorded


def _rows(name):
    return [json.loads(line) for line in (DATA / name).read_bytes().splitlines()]


_VLLM = _rows("vllm-0.35.0.jsonl")
_REQUESTS = {row["id"]: row for row in _VLLM}
_RECORDINGS = {
    ("vLLM", "0.35.0"): _VLLM,
    ("SGLang", "1.0.1"): [_REQUESTS[row["id"]] | row for row in _rows("sglang-1.0.1.jsonl")],
}


def _counted(recording, engine, version=None):
    """Each request that the engine counted whole, with a guard for it and the engine's counts."""
    for row in _RECORDINGS[recording]:
        if (theirs := row["prompt_tokens"]) is not None and "truncate_prompt_tokens" not in row["request"]:
            guard = policy(engine=engine, engine_version=version, chat_template=TEMPLATES[row["template"]])
            yield row, guard, theirs if isinstance(theirs, list) else [theirs]


@pytest.mark.parametrize("recording", _RECORDINGS, ids="-".join)
def test_every_count_is_exact_and_equals_the_engines(recording):
    wrong, cases = {}, list(_counted(recording, *recording))
    for row, guard, theirs in cases:
        ours = counts(guard, row["request"], row["path"])
        if [count.exact and count.low for count in ours] != theirs:
            wrong[row["id"]] = (ours, theirs)
    assert len(cases) > 500
    assert wrong == {}


@pytest.mark.parametrize("recording", _RECORDINGS, ids="-".join)
@pytest.mark.thorough
def test_a_guard_that_does_not_know_the_engine_stays_under_its_count(recording):
    bounded = 0
    for row, guard, theirs in _counted(recording, "Generic"):
        for ours, tokens in zip(counts(guard, row["request"], row["path"]), theirs, strict=True):
            if not ours.exact:
                bounded += 1
                assert ours.low <= tokens <= ours.high, row["id"]
            elif recording[0] == "vLLM" and row["template"] != "gemma":  # Gemma's marks a string that vLLM wrapped.
                assert ours.low == tokens, row["id"]
    assert bounded > 300


@pytest.mark.parametrize("recording", _RECORDINGS, ids="-".join)
def test_the_proven_bound_is_never_under_the_engines_count(recording):
    proved = dict.fromkeys(TEMPLATES, 0)
    for row, guard, theirs in _counted(recording, *recording):
        prompt = read(row["request"], row["path"]).prompts[0]
        shape = isinstance(prompt, Chat) and shape_of(prompt)
        proof = shape and counter(guard).prove(shape)
        if proof and (bound := proof.bound(shape.texts, counter(guard).expansion)) is not None:
            proved[row["template"]] += 1
            assert bound >= theirs[0], row["id"]
    assert min(proved.values()) > 20, proved


def test_one_question_on_sglangs_responses_api_is_exact_and_a_conversation_is_not():
    row, guard = recorded("sglang")["sglang-healthy-responses-whole"], policy(engine="SGLang", engine_version="1.0.1")
    (count,) = counts(guard, row["request"], row["path"])
    assert (count.exact, count.low) == (True, row["upstream"]["body"]["usage"]["input_tokens"])

    turns = [{"role": role, "content": "Hello"} for role in ("user", "system", "user")]
    assert not counts(guard, row["request"] | {"input": turns}, row["path"])[0].exact
