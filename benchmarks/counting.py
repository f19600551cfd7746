"""Counting against transformers, on one core, with Llama 3's vocabulary.

    pip install --no-deps llama-models && python benchmarks/counting.py

The text is the source of Python's standard library. Counting is in CPU time. Admission runs from a body's bytes to
the verdict, with every check enforced and any trip to a counting process. Each figure is a median.
"""

import asyncio
import base64
import importlib.util
import json
import os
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
from inferenceguard_filters.budget.admission import Admitter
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


def growth(text, new_counter):
    table("Llama 3 text", "An eighth", "A quarter", "Half", "All", "Tokens in all")
    for name, whole in (("Code", (text * 2)[:4_500_000]), ("One letter", "a" * 8_000_000), ("Spaces", " " * 8_000_000)):
        times = []
        for share in (8, 4, 2, 1):
            runs = [cpu_ms(new_counter().count, Text(whole[: len(whole) // share])) for _ in range(3)]
            times.append(f"{statistics.median(spent for spent, _ in runs):.0f} ms")
        row(name, *times, f"{runs[0][1].low:,}")


def children_cpu_ms(children):
    """The scheduler's own account, which is far finer than clock ticks."""
    theirs = sum(int(Path(f"/proc/{child.pid}/schedstat").read_text().split()[0]) for child in children)
    return theirs / 1e6


async def admission(title, tokenizer, text):
    model = ModelPolicy(tokenizer=tokenizer, context_length=131072, engine="vLLM")
    policy = Policy(name="demo", model=model, responses={"checks": dict.fromkeys(DEFAULT_CHECKS, "Enforce")})
    admitter, chat, started = Admitter(), dialects.DIALECTS["chat"], time.perf_counter()
    admitter.prepare([policy])
    while admitter.state(policy).reason == "Loading":
        await asyncio.sleep(0.01)
    assert admitter.state(policy).reason == "Exact", admitter.state(policy)
    ready, (worker,) = time.perf_counter() - started, psutil.Process().children()
    table(f"Admission, {title}", "Body", "Wall", "CPU")

    async def report(name, conversations, **options):
        runs = []
        for messages in conversations:
            raw = json.dumps({"model": "demo", "messages": messages, "max_tokens": 256}).encode()
            children = psutil.Process().children() if len(raw) > 1 << 20 else [worker]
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
        uvloop.run(admission("Llama 3", folder, text))
        uvloop.run(admission("SmolLM2", "HuggingFaceTB/SmolLM2-135M-Instruct", text))


if __name__ == "__main__":
    main()
