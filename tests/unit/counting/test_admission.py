"""The Admitter with its real processes. One is shared, because loading a tokenizer takes seconds."""

import asyncio
import json
import random
from types import SimpleNamespace

import psutil
import pytest
import pytest_asyncio

from inferenceguard_filters.budget.jobs import PROGRAM, CountText
from inferenceguard_filters.counting.vocabulary import Source
from inferenceguard_filters.detectors import prompt_truncated
from inferenceguard_filters.workers import pool
from rigs.client import CHAT, question
from rigs.counting import DATA, TEMPLATES, admit, admitting, counts, policy, prepare, stub, until

pytestmark = pytest.mark.asyncio(loop_scope="module")

LONG = "Summarise:" + " tide" * 4002
PLAIN = policy("plain")
RUNAWAY = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def _shared():
    async with admitting(PLAIN) as admitter:
        yield admitter


@pytest.fixture
def using(_shared):
    async def use(*guards):
        await prepare(_shared, PLAIN, *guards)
        return _shared

    return use


def _workers():
    found = []
    for child in psutil.Process().children():
        try:
            found += [child] if PROGRAM in child.cmdline() else []
        except psutil.Error:
            continue
    return found


async def test_a_short_request_of_a_known_shape_needs_no_process(using):
    guard = policy("short", engine="NeMo")  # Its usage is not compared, so nothing is counted as a sample.
    admitter = await using(guard)
    await admit(admitter, guard, question("First", max_tokens=9))
    stopped = _workers()
    try:
        for worker in stopped:
            worker.suspend()
        admitting_it = admit(admitter, guard, question("Second", max_tokens=99))
        with pytest.raises(StopIteration) as finished:
            admitting_it.send(None)
    finally:
        for worker in stopped:
            worker.resume()
    assert (finished.value.value.fault, finished.value.value.unjudged) == (None, None)
    assert (await admit(admitter, guard, question("Third", max_tokens=4090))).fault


async def test_what_fits_is_counted_now_and_then_or_on_demand(using):
    sampled = policy("sampled")
    admitter = await using(sampled)

    async def counted(guard, **options):
        return [(await admit(admitter, guard, question(), **options)).facts.prompt_tokens for _ in range(100)].count(35)

    assert await counted(sampled) >= 20
    assert 1 <= await counted(sampled) <= 5
    assert await counted(sampled, count_above=0) == 100


async def test_the_truncation_check_gets_a_count_whenever_it_could_fire(using):
    guard = policy("strict", checks={"prompt_truncated": "Enforce"})
    admitter = await using(guard)

    async def facts(text):
        return [(await admit(admitter, guard, question(text))).facts for _ in range(60)]

    await facts("Hi")
    assert sum(one.prompt_tokens is not None for one in await facts("Hi")) <= 2
    cut = SimpleNamespace(usage=SimpleNamespace(prompt_tokens=1))
    for length in range(200, 240):
        request = question(("1a" * length)[:length])
        fired = prompt_truncated.during(cut, (await admit(admitter, guard, request)).facts)
        assert bool(fired) == (counts(guard, request)[0].low > 256), length


async def test_quotas_get_a_count_and_the_number_of_outputs(using):
    admitter = await using()
    admission = await admit(
        admitter, PLAIN, {"prompt": [" tide", " tide tide"], "n": 3}, "/v1/completions", count_above=0
    )
    assert (admission.prompt_estimate, admission.samples, admission.facts.prompt_tokens) == (3, 6, None)
    assert (await admit(admitter, PLAIN, {"input": "tide"}, "/v1/embeddings")).samples == 0
    assert await admitter.count_text(PLAIN, " tide" * 7) == 7


@pytest.mark.parametrize("model", [{"engine": "Generic"}, {"engine": "Ollama"}, {"tokenizer": None}], ids=str)
async def test_a_quotas_estimate_is_never_under_what_vllm_counted(using, model):
    guard = policy("quota", chat_template=TEMPLATES["qwen"], **model)
    admitter, rows = await using(guard), map(json.loads, (DATA / "vllm-0.35.0.jsonl").read_bytes().splitlines())
    for row in rows:
        if row["template"] == "qwen" and (theirs := row["prompt_tokens"]):
            admission = await admit(admitter, guard, row["request"], row["path"], count_above=0)
            assert admission.prompt_estimate >= (sum(theirs) if isinstance(theirs, list) else theirs), row["id"]
    stored = await admit(admitter, guard, {"input": "Go on", "previous_response_id": "r"}, "/v1/responses")
    assert stored.prompt_guess < 100 < stored.prompt_estimate == 4096


async def test_counts_that_drift_are_not_trusted_until_they_agree_again(using):
    guard = policy("drifts")
    admitter = await using(guard)

    async def answers(count, difference):
        for _ in range(count):
            facts = (await admit(admitter, guard, question(LONG, max_tokens=9))).facts
            assert admitter.compare(guard, facts, 4036 + difference) == difference
        return admitter.state(guard).reason, (await admit(admitter, guard, question(LONG, max_tokens=61))).unjudged

    assert await answers(30, -3000) == ("Exact", None), "truncation is not drift"
    assert await answers(19, -3) == ("Exact", None)
    assert await answers(1, -3) == ("Drifting", "inexact")
    assert "by -3 tokens" in admitter.state(guard).message
    assert await answers(20, 0) == ("Exact", None)


async def test_nemos_usage_is_never_compared(using):
    guard = policy("nemo", engine="NeMo")
    admitter = await using(guard)
    facts = (await admit(admitter, guard, question(LONG, max_tokens=9))).facts
    assert (facts.prompt_tokens, facts.prompt_at_least, admitter.compare(guard, facts, 3)) == (None, None, None)


@pytest.mark.parametrize(
    ("model", "reason", "words"),
    [
        ({"tokenizer": None}, "NoTokenizer", "model.tokenizer"),
        ({"chat_template": "\n{% if %}"}, "TokenizerFailed", "does not parse (line 2"),
        ({"engine": "vLLM", "model_type": "gpt_oss"}, "Estimated", "gpt_oss"),
    ],
)
async def test_the_state_says_why_counts_are_not_exact(using, model, reason, words):
    guard = policy("state", **model)
    state = (await using(guard)).state(guard)
    assert state.reason == reason
    assert words in state.message


async def test_near_the_limit_the_engine_is_asked_about_an_image(using):
    request = question([{"type": "text", "text": "What is this?"}, IMAGE], max_tokens=200)
    async with stub(200, {"count": 4000}) as engine:
        guard = policy("asks", engine="vLLM", replicas=(engine.address,), api_key="k")
        admitter = await using(guard)
        assert "has 4000 tokens" in (await admit(admitter, guard, request)).fault.message
        [(path, headers, body)] = engine.requests
        assert (path, headers["authorization"]) == ("/tokenize", "Bearer k")
        assert json.loads(body) == {"model": "demo", "messages": request["messages"]}

        linked = {"type": "image_url", "image_url": {"url": f"http://{engine.address}/a.png"}}
        for unasked in (question([linked]), request | {"chat_template": "x"}, question(LONG, max_tokens=60)):
            assert (await admit(admitter, guard, unasked)).fault is None
        assert len(engine.requests) == 1


async def test_an_engine_without_the_route_is_asked_once(using):
    async with stub(404, {}) as engine:
        guard = policy("old", engine="vLLM", replicas=(engine.address,))
        admitter = await using(guard)
        for _ in range(3):
            admission = await admit(admitter, guard, question([IMAGE], max_tokens=200))
            assert (admission.fault, admission.unjudged) == (None, "inexact")
        assert len(engine.requests) == 1


@pytest.mark.parametrize("template", [RUNAWAY, "{{ messages[0].content * 10**9 }}"], ids=["time", "memory"])
async def test_a_runaway_template_is_stopped(using, template):
    guard = policy("runaway", chat_template=template)
    admission = await admit(await using(guard), guard, question())
    assert (admission.fault, admission.unjudged, admission.facts.api) == (None, "counting_failed", "chat")


async def test_slow_jobs_hold_up_no_other_guard(using):
    runaway, huge = policy("runaway", chat_template=RUNAWAY), policy("huge")
    admitter = await using(runaway, huge)
    await admit(admitter, PLAIN, question(), count_above=0)
    slow = [asyncio.create_task(admit(admitter, runaway, question())) for _ in range(3)]
    slow.append(
        asyncio.create_task(admit(admitter, huge, b'{"prompt": "%s"}' % (b"tide " * 6_000_000), "/v1/completions"))
    )
    await asyncio.sleep(0)
    assert (await admit(admitter, PLAIN, question(LONG, max_tokens=61))).fault
    assert not any(task.done() for task in slow)
    assert "has at least" in (await slow.pop()).fault.message
    for task in slow:
        task.cancel()


async def test_a_large_body_is_clamped_in_place(using):
    guard = policy("large", budget={"on_overflow": "Clamp"})
    raw = json.dumps(question(LONG, padding="é" * 500_000, max_tokens=1024), indent=1).encode()
    assert (await admit(await using(guard), guard, raw)).clamped_body == raw.replace(b": 1024", b": 60")


async def test_a_killed_process_comes_back_and_costs_no_request(using):
    admitter = await using()
    for worker in _workers():
        worker.kill()
    assert (await admit(admitter, PLAIN, question(LONG, max_tokens=61))).fault


async def test_a_caller_that_gives_up_leaves_the_next_its_own_answer(using):
    admitter = await using()
    first = asyncio.create_task(admit(admitter, PLAIN, question("a " * 100_000)))
    for _ in range(5):
        await asyncio.sleep(0)
    first.cancel()
    assert (await admit(admitter, PLAIN, question(), count_above=0)).facts.prompt_tokens == 35


async def test_queues_take_turns_at_the_limit_on_processes():
    before, one = set(_workers()), pool.Pool(PROGRAM, size=1)
    queues = [pool.WorkQueue(one, Source.of(policy(tokenizer=None).model), b"", resident=True) for _ in range(2)]
    await asyncio.gather(*(queue.run(CountText(), b"") for queue in queues))
    await queues[0].run(CountText(), b"")
    assert len(set(_workers()) - before) == 1
    await one.close()
    assert set(_workers()) <= before


async def test_the_processes_of_a_removed_guard_end(using):
    await using()
    before = set(_workers())
    await using(policy("gone", chat_template="gone"))
    assert set(_workers()) - before
    await using()
    await until(lambda: set(_workers()) <= before)


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        b"[]",
        b"\xff\xfe{",
        b'{"messages": %s}' % (b"[" * 10_000 + b"]" * 10_000),
        b'{"messages": %s}' % (b"[" * 100_000 + b"]" * 100_000),
        b'{"messages": [], "tools": %s}' % (b"[" * 1000 + b"]" * 1000),
        b'{"messages": [{"role": "user", "content": "\\ud800"}]}',
        b'{"messages": [{"role": "user", "content": "\xff\xc3"}]}',
        b'{"messages": [{"role": "user", "content": "Hi"}], "n": 1%s}' % (b"0" * 5000),
    ],
    ids=range(9),
)
async def test_a_strange_body_goes_to_the_engine(using, raw):
    guard = policy("strange", engine="vLLM", budget={"max_output_tokens": 9})
    admission = await admit(await using(guard), guard, raw)
    assert admission.fault is None
    assert admission.unjudged != "counting_failed"


def _spoil(value, rng):
    if rng.random() < 0.08:
        return rng.choice([None, True, -1, 2.5, "", "text", [], [[]], [None], {}, [{}], {"type": []}, "\ud800"])
    if isinstance(value, dict):
        return {key: _spoil(item, rng) for key, item in value.items()}
    return [_spoil(item, rng) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("engine", ["vLLM", "Generic"])
async def test_a_value_of_the_wrong_type_anywhere_is_never_our_failure(using, engine):
    rng, rows = random.Random(0), map(json.loads, (DATA / "vllm-0.35.0.jsonl").read_bytes().splitlines())
    async with stub(400, {}) as server:
        guard = policy("spoilt", engine=engine, context_length=600, replicas=(server.address,))
        admitter = await using(guard)
        for row in rows:
            path = rng.choice([row["path"]] * 6 + [CHAT, "/api/chat", "/invocations", "/v1/embeddings"])
            admission = await admit(admitter, guard, _spoil(row["request"], rng), path)
            assert admission.unjudged != "counting_failed", row["id"]
