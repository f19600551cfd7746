"""Counting against transformers, on one core, with Llama 3's vocabulary.

    pip install --no-deps llama-models && python benchmarks/counting.py

The text is the source of Python's standard library. Counting is in CPU time. Admission runs from a body's bytes to
the verdict, with every check enforced and any trip to a counting process. Each figure is a median.
Admission has a window of 131,072 tokens. Memory is the rise in the process's peak.

For fair shares, one caller has a new 40 KB chat counted every 20 ms beside a burst from another, with no Envoy. A
chat's wait is the CPU time that the event loop and its counting process spent meanwhile, on it or on others.
"""

import asyncio
import base64
import ctypes
import gzip
import importlib.util
import itertools
import json
import os
import random
import re
import statistics
import sysconfig
import tempfile
import time
from pathlib import Path

os.environ |= {"TOKENIZERS_PARALLELISM": "false", "RAYON_NUM_THREADS": "1", "TRANSFORMERS_VERBOSITY": "error"}

import psutil
import uvloop
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from inferenceguard_filters import dialects
from inferenceguard_filters.budget.admission import Admitter, OverloadedError
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.counting import loader
from inferenceguard_filters.counting.counter import Counter
from inferenceguard_filters.counting.vocabulary import Source
from inferenceguard_filters.detectors import DEFAULT_CHECKS
from inferenceguard_filters.dialects.request import Chat, Text

TEMPLATE = Path(__file__).parents[1] / "tests/data/counts/templates/llama3.jinja"
SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TURN_CHARS = 5000
RUNS = 5
RUNAWAY = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


def save_llama3(folder):
    package = Path(importlib.util.find_spec("llama_models").submodule_search_locations[0])
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    spelling = {byte: chr(256 + index) for index, byte in enumerate(others)}
    lines = map(bytes.split, (package / "llama3/tokenizer.model").read_bytes().splitlines())
    ranks = {base64.b64decode(token).decode("latin-1").translate(spelling): int(rank) for token, rank in lines}
    halves = ((token[:cut], token[cut:]) for token in ranks for cut in range(1, len(token)))
    merges = [(left, right) for left, right in halves if left in ranks and right in ranks]
    merges.sort(key=lambda pair: (ranks[pair[0] + pair[1]], ranks[pair[0]], ranks[pair[1]]))
    backend = Tokenizer(models.BPE(ranks, merges, ignore_merges=True))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(SPLIT), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    backend.add_special_tokens(["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"])
    names = {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>", "chat_template": TEMPLATE.read_text()}
    PreTrainedTokenizerFast(tokenizer_object=backend, **names).save_pretrained(folder)


def corpus():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(file.read_text(encoding="utf-8") for file in files)


def conversation(text, turns):
    pieces = [text[turn * TURN_CHARS : (turn + 1) * TURN_CHARS] for turn in range(turns)]
    return [{"role": ("user", "assistant")[turn % 2], "content": piece} for turn, piece in enumerate(pieces)]


def cpu_ms(work, *args, **options):
    started = time.process_time()
    result = work(*args, **options)
    return (time.process_time() - started) * 1000, result


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*headings):
    print()
    row(*headings)
    print("|---" * len(headings) + "|")


def against_transformers(folder, text, new_counter):
    reference, rows = AutoTokenizer.from_pretrained(folder), {"Cold": [], "Next turn": []}
    for run in range(RUNS):
        own = text[run * 500_000 :]
        turns = reference(own[:800_000]).token_to_chars(128_000).end // TURN_CHARS | 1
        chats, counter = [conversation(own, turns), conversation(own, turns + 2)], new_counter()
        # Ours run first: after a run of transformers, malloc would tidy up its garbage on our clock.
        counted = [cpu_ms(counter.count, Chat({"messages": messages})) for messages in chats]
        for name, messages, (ours, count) in zip(rows, chats, counted, strict=True):
            theirs, encoded = cpu_ms(reference.apply_chat_template, messages, add_generation_prompt=True)
            assert count.low == len(encoded["input_ids"])
            rows[name].append((count.low, theirs, ours))
    table("Llama 3 chat", "Tokens", "transformers", "InferenceGuard", "Ratio")
    for name, runs in rows.items():
        tokens, theirs, ours = map(statistics.median, zip(*runs, strict=True))
        row(name, f"{tokens:,}", f"{theirs:.0f} ms", f"{ours:.2f} ms", f"{theirs / ours:.0f}×")


def peak_mib(work, *args):
    """How far the work raises this process's memory."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = psutil.Process().memory_info().rss
    work(*args)
    return (int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 - before) / 2**20


def dna(chars, seed=0):
    return "".join(random.Random(seed).choices("ACGT", k=chars))


def growth(text, new_counter):
    table("Llama 3 text", "400 KB", "4 MB", "Memory for 400 KB", "for 4 MB", "Tokens in 4 MB")
    size = 4_000_000
    for name, whole in (("Code", text[:size]), ("DNA", dna(size)), ("One letter", "a" * size), ("Spaces", " " * size)):
        times, peaks = [], []
        for prompt in (Text(whole[: size // 10]), Text(whole)):
            runs = [cpu_ms(new_counter().count, prompt) for _ in range(3)]
            times.append(f"{statistics.median(spent for spent, _ in runs):.0f} ms")
            peaks.append(f"{peak_mib(new_counter().count, prompt):.0f} MiB")
        row(name, *times, *peaks, f"{runs[0][1].guess or runs[0][1].low:,}")


def children_cpu_ms(children):
    """The scheduler's own account, which is far finer than clock ticks."""
    theirs = sum(int(Path(f"/proc/{child.pid}/schedstat").read_text().split()[0]) for child in children)
    return theirs / 1e6


async def loaded(policy):
    admitter = Admitter()
    admitter.prepare([policy])
    while admitter.state(policy).reason == "Loading":
        await asyncio.sleep(0.01)
    assert admitter.state(policy).reason == "Exact", admitter.state(policy)
    return admitter


async def neighbours(tokenizer, text):
    """A quiet caller has a new 40 KB chat counted every 20 ms, while another caller's burst is worked off.

    A chat's wait is the CPU time that the event loop and its counting process spent meanwhile, on it or on others.
    """
    template = "{% if 'spin' == messages[0].content %}" + RUNAWAY + "{% endif %}" + TEMPLATE.read_text()
    model = ModelPolicy(tokenizer=tokenizer, chat_template=template, context_length=1 << 20, engine="vLLM")
    policy, chats = Policy(name="demo", model=model), itertools.count()

    def body(content):
        return json.dumps({"messages": [{"role": "user", "content": content}], "max_tokens": 256}).encode()

    async def report(name, bodies, api="chat", caller="noisy"):
        admitter = await loaded(policy)  # Each burst meets one process, as after a quiet spell.
        first = psutil.Process().children()

        def clock_ms():
            return time.process_time() * 1000 + children_cpu_ms(first)

        def admit(caller, raw, api="chat"):
            return admitter.admit(policy, dialects.DIALECTS[api], raw, caller=caller, count_above=0)

        await admit("quiet", body(text[-40_000:]))
        work = [admit(caller, raw, api) for raw in bodies] or [asyncio.sleep(5)]
        burst = list(map(asyncio.create_task, work))
        waits = []
        while not all(task.done() for task in burst):
            at = next(chats) * 4001 % 4_000_000
            raw, started = body(text[at : at + 40_000]), clock_ms()
            assert (await asyncio.create_task(admit("quiet", raw))).facts.prompt_tokens
            waits.append(clock_ms() - started)
            await asyncio.sleep(0.02)
        assert all(isinstance(task.exception(), OverloadedError | None) for task in burst)
        marks = statistics.quantiles(waits, n=100, method="inclusive")
        row(name, len(waits), *(f"{ms:.1f} ms" for ms in (marks[49], marks[98], max(waits))))
        await admitter.close()

    table("Beside", "Chats", "Median", "p99", "Slowest")
    await report("Nothing", [])
    strand = dna(800_000)
    await report("100 prompts of 700 KB of DNA", [body(strand[at : at + 700_000]) for at in range(100)])
    await report(
        "The same, from the same caller", [body(strand[at : at + 700_000]) for at in range(100, 200)], caller="quiet"
    )
    batch = json.dumps({"input": ["a"] * 8000}, separators=(",", ":")).encode()
    await report("50 batches of 8,000 inputs", [batch] * 50, "embeddings")
    await report("50 runs of 8 MB of one letter", [body("a" * 8_000_000)] * 50)
    await report("50 gzip bodies of 30 MB", [gzip.compress(body("tide " * 6_000_000))] * 50)
    await report("50 runaways", [body("spin")] * 50)


async def admission(title, tokenizer, text):
    model = ModelPolicy(tokenizer=tokenizer, context_length=131072, engine="vLLM")
    policy = Policy(name="demo", model=model, responses={"checks": dict.fromkeys(DEFAULT_CHECKS, "Enforce")})
    chat, started = dialects.DIALECTS["chat"], time.perf_counter()
    admitter = await loaded(policy)
    ready, (worker,) = time.perf_counter() - started, psutil.Process().children()
    table(f"Admission, {title}", "Body", "Wall", "CPU")

    async def report(name, conversations, **options):
        runs = []
        for messages in conversations:
            raw = json.dumps({"model": "demo", "messages": messages, "max_tokens": 256}).encode()
            children = psutil.Process().children()
            theirs, ours, started = children_cpu_ms(children), time.process_time(), time.perf_counter()
            await admitter.admit(policy, chat, raw, **options)
            wall, ours = (time.perf_counter() - started) * 1000, (time.process_time() - ours) * 1000
            runs.append((wall, ours + children_cpu_ms(children) - theirs))
        wall, cpu = map(statistics.median, zip(*runs[1:], strict=True))
        row(name, f"{len(raw):,} bytes", f"{wall:.2f} ms", f"{cpu:.2f} ms")

    short = [[{"role": "user", "content": f"Why do tides change on day {day} of a month?"}] for day in range(2000)]
    await report("Short chat", short)
    await report("Short chat, counted", short, count_above=0)
    await report("Next turn", [conversation(text, turns) for turns in range(51, 65, 2)])
    memory = worker.memory_info().rss >> 20
    await report("Huge prompt", [[{"role": "user", "content": (text * 9)[at : at + 29_000_000]}] for at in range(4)])
    print(f"\nReady after {ready:.1f} s. A counting process holds {memory} MiB.")
    await admitter.close()


def main():
    with tempfile.TemporaryDirectory() as folder:
        save_llama3(folder)
        text, vocabulary = corpus(), loader.load(folder, as_file=False)

        def new_counter():
            return Counter(vocabulary, Source.of(ModelPolicy(tokenizer=folder, engine="vLLM")))

        against_transformers(folder, text, new_counter)
        growth(text, new_counter)
        uvloop.run(neighbours(folder, text))
        uvloop.run(admission("Llama 3", folder, text))
        uvloop.run(admission("SmolLM2", "HuggingFaceTB/SmolLM2-135M-Instruct", text))


if __name__ == "__main__":
    main()
