"""The Admitter with its real processes. One is shared, because loading a tokenizer takes seconds."""

import asyncio
import contextlib
import gzip
import json
import random
import zlib
from types import SimpleNamespace

import psutil
import pytest
import pytest_asyncio
import zstandard

from inferenceguard_filters.budget import admission as admission_module
from inferenceguard_filters.budget.admission import OverloadedError
from inferenceguard_filters.budget.jobs import PROGRAM, CountText
from inferenceguard_filters.counting.vocabulary import Source
from inferenceguard_filters.detectors import prompt_truncated
from inferenceguard_filters.workers import pool
from inferenceguard_filters.workers.flows import Flow
from inferenceguard_filters.workers.queue import WorkQueue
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


async def test_what_fits_is_counted_now_and_then_or_on_demand(using):
    sampled = policy("sampled")
    admitter = await using(sampled)

    async def counted(guard, **options):
        return [(await admit(admitter, guard, question(), **options)).facts.prompt_tokens for _ in range(100)].count(35)

    assert await counted(sampled) >= 20
    assert 1 <= await counted(sampled) <= 5
    assert await counted(sampled, count_above=0) == 100


async def test_whether_or_not_it_is_counted_the_checks_know_that_a_prompt_leaves_room(using):
    guard = policy("roomy")
    admitter = await using(guard)
    known = [(await admit(admitter, guard, question(max_tokens=30))).facts for _ in range(100)]
    assert {(facts.prompt_tokens, facts.surely_fits) for facts in known} == {(35, False), (None, True)}
    with_image = question([IMAGE], max_tokens=30)
    assert not (await admit(admitter, guard, with_image)).facts.surely_fits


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
@pytest.mark.thorough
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
    assert (await admit(admitter, guard, question("a " * 10**6))).fault is not None
    assert (await admit(admitter, guard, question("extraordinary " * 10**5))).fault is not None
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


@contextlib.contextmanager
def _stopped_workers():
    stopped = _workers()
    try:
        for worker in stopped:
            worker.suspend()
        yield
    finally:
        for worker in stopped:
            worker.resume()


def _is_settled_on_the_loop(admitting_it):
    try:
        admitting_it.send(None)
    except StopIteration:
        return True
    admitting_it.close()
    return False


async def test_a_short_request_of_a_known_shape_needs_no_process(using):
    guard = policy("short", engine="NeMo")  # Its usage is not compared, so nothing is counted as a sample.
    admitter = await using(guard)
    await admit(admitter, guard, question("First", max_tokens=9))
    assert _is_settled_on_the_loop(admit(admitter, guard, question("Second", max_tokens=99)))
    assert (await admit(admitter, guard, question("Third", max_tokens=4090))).fault


async def test_a_batch_of_tiny_inputs_is_read_off_the_loop_and_settled_by_its_bound(using):
    admitter, path = await using(), "/v1/embeddings"
    assert _is_settled_on_the_loop(admit(admitter, PLAIN, {"input": ["a"] * 100}, path))
    assert not _is_settled_on_the_loop(admit(admitter, PLAIN, {"input": ["a"] * 5000}, path))
    batch = {"input": [" tide"] * 1000}
    bounded, counted = [await admit(admitter, PLAIN, batch, path, count_above=above) for above in (None, 4999)]
    assert (bounded.counted, bounded.prompt_estimate, bounded.facts.expects.min_vectors) == (False, 5000, 1000)
    assert (counted.counted, counted.prompt_estimate) == (True, 1000)
    assert (await admit(admitter, PLAIN, {"input": [*batch["input"], LONG * 2]}, path)).fault


@pytest.mark.parametrize("other", ["another caller", "the same caller"])
async def test_a_chat_does_not_wait_for_a_queue_of_large_prompts(using, other):
    guard = policy("dna", context_length=1_000_000)
    admitter, rng = await using(guard), random.Random(0)
    dna = "".join(rng.choices("ACGT", k=720_000))
    noisy = [
        asyncio.create_task(admit(admitter, guard, question(dna[at : at + 700_000]), caller="the same caller"))
        for at in range(1, 21)
    ]
    await asyncio.sleep(0)
    chat = await admit(admitter, guard, question(" tide" * 8000), caller=other, count_above=0)
    assert chat.facts.prompt_tokens == 8030
    assert sum(task.done() for task in noisy) <= 1
    for task in noisy:
        task.cancel()


async def test_a_busy_counter_is_not_a_failed_one(using, monkeypatch):
    guard = policy("busy", chat_template="{{ messages[0].content }}")
    admitter = await using(guard)
    await admit(admitter, guard, question())
    monkeypatch.setattr(admission_module, "MAX_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(admission_module, "OPTIONAL_WAIT_SECONDS", 0.05)
    with _stopped_workers():
        begun = asyncio.create_task(admit(admitter, guard, question(LONG * 2)))
        await asyncio.sleep(0.01)
        with pytest.raises(OverloadedError) as overload:
            await admit(admitter, guard, question(LONG * 2))
        by_its_bound = await admit(admitter, guard, question(), count_above=0)
    assert (overload.value.admission.unjudged, overload.value.admission.facts.api) == ("overload", "chat")
    assert (by_its_bound.unjudged, by_its_bound.counted) == (None, False)
    assert (await begun).fault, "a job that has begun is finished"


async def test_a_burst_at_a_runaway_template_is_a_failure_and_not_overload(using, monkeypatch):
    guard = policy("runaway", chat_template=RUNAWAY)
    admitter = await using(guard)
    monkeypatch.setattr(admission_module, "_CPU_SECONDS", 0.2)
    monkeypatch.setattr(admission_module, "MAX_WAIT_SECONDS", 60)  # Too short for each to run away in turn.
    burst = await asyncio.gather(*(admit(admitter, guard, question()) for _ in range(400)), return_exceptions=True)
    assert {getattr(one, "unjudged", one) for one in burst} == {"counting_failed"}


@pytest.mark.parametrize("codec", [gzip, zlib, zstandard], ids=["gzip", "deflate", "zstd"])
async def test_a_compressed_body_is_counted_and_clamped(using, codec):
    guard = policy("packed", budget={"on_overflow": "Clamp"})
    admitter, raw = await using(guard), json.dumps(question(LONG, max_tokens=1024)).encode()
    # Of gzip and zstd, two in a row are one body.
    packed = codec.compress(raw) if codec is zlib else codec.compress(raw[:99]) + codec.compress(raw[99:])
    admission = await admit(admitter, guard, packed)
    assert admission.prompt_estimate == 4036
    assert codec.decompress(admission.clamped_body) == raw.replace(b"1024", b"60")
    assert (await admit(admitter, guard, packed[:30])).unjudged == "unreadable"


async def test_a_limit_that_is_given_a_thousand_times_is_clamped_in_each_place(using):
    guard = policy("large", budget={"on_overflow": "Clamp"})
    raw = b'{%s"prompt": "Hi"}' % (b'"max_tokens": 9999, ' * 1000)
    admission = await admit(await using(guard), guard, raw, "/v1/completions")
    assert admission.clamped_body == raw.replace(b"9999", b"4095")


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
    queues = [WorkQueue(one, Source.of(policy(tokenizer=None).model), b"") for _ in range(2)]
    job = CountText(), b"", Flow("guard", "caller", "text", 0), 1, 120
    await asyncio.gather(*(queue.run(*job) for queue in queues))
    await queues[0].run(*job)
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
@pytest.mark.thorough
async def test_a_value_of_the_wrong_type_anywhere_is_never_our_failure(using, engine):
    rng, rows = random.Random(0), map(json.loads, (DATA / "vllm-0.35.0.jsonl").read_bytes().splitlines())
    async with stub(400, {}) as server:
        guard = policy("spoilt", engine=engine, context_length=600, replicas=(server.address,))
        admitter = await using(guard)
        for row in rows:
            path = rng.choice([row["path"]] * 6 + [CHAT, "/api/chat", "/invocations", "/v1/embeddings"])
            admission = await admit(admitter, guard, _spoil(row["request"], rng), path)
            assert admission.unjudged != "counting_failed", row["id"]
