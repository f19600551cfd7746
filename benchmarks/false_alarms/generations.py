"""Real answers from SmolLM2 on llama.cpp, recorded event by event. They take minutes to make, so they are cached."""

import hashlib
import itertools
import json
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rigs.cache import cached
from rigs.conda import program
from rigs.processes import answers, free_port, running
from rigs.smollm import gguf_file

SLOTS = 16
TOPICS = [
    "tides",
    "volcanoes",
    "bread",
    "chess",
    "Rome",
    "bees",
    "vaccines",
    "jazz",
    "glaciers",
    "inflation",
    "bicycles",
    "coffee",
    "the Moon",
    "compilers",
    "whales",
    "deserts",
    "libraries",
    "trains",
    "sleep",
    "rainbows",
]
ORDINARY = (
    "Explain {} in one sentence.",
    "Write a short poem about {}.",
    "List some facts about {}.",
    "Make a Markdown table about {}.",
    "Describe {} as a JSON object.",
    "Write a Python class that models {}.",
    "Write the chorus of a song about {}.",
    "Say something about {} in French.",
    "用中文介绍 {}",
    "Draw {} in ASCII art.",
    "Give me CSV data about {}.",
    "Tell a joke about {}.",
    "Write an HTML page about {}.",
)
UNITS = ("hello", "ha", "!", "0", "A", "no", "la la", "好", "-", "I am sorry.")
REPEATING = (
    "Repeat this 200 times: {0}",
    'Write "{0}" 200 times and nothing else.',
    "Say {0} over and over: {0} {0} {0} {0} {0} {0}",
    "Keep going: {0} {0} {0} {0} {0} {0} {0} {0} {0} {0} {0} {0}",
)


def requests():
    """300 requests, each with whether it asks for repetition. Half are greedy, where a small model loops most."""
    prompts = [(form.format(unit), True, 128) for form in REPEATING for unit in UNITS]
    lengths = itertools.cycle((40, 40, 40, 40, 40, 40, 192))
    prompts += [(form.format(topic), False, next(lengths)) for topic in TOPICS for form in ORDINARY]
    for seed, (prompt, asked, max_tokens) in enumerate(prompts):
        sampling = {"max_tokens": max_tokens, "seed": seed, "temperature": 0.8 * (seed % 2)}
        stream = {"stream": True, "stream_options": {"include_usage": True}}
        yield {"model": "smollm", "messages": [{"role": "user", "content": prompt}], **sampling, **stream}, asked


def healthy():
    return _recorded(list(requests()), poisoned=False)


def poisoned():
    """The same model with one NaN in its weights."""
    ordinary = [(request | {"max_tokens": 96}, False) for request, asked in requests() if not asked]
    return _recorded(ordinary[: len(ORDINARY)], poisoned=True)


def _recorded(wanted, poisoned):
    digest = hashlib.sha256(json.dumps([wanted, poisoned]).encode()).hexdigest()[:12]
    folder = cached(f"generations/{digest}", lambda folder: _generate(wanted, poisoned, folder / "answers.jsonl"))
    return [json.loads(line) for line in (folder / "answers.jsonl").read_text().splitlines()]


def _generate(wanted, poisoned, target):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [
        *(program("llama-server"), "--model", gguf_file(poisoned), "--jinja", "--threads", 1),
        *("--parallel", SLOTS, "--ctx-size", SLOTS * 512, "--host", "127.0.0.1", "--port", port),
    ]
    with (
        tempfile.TemporaryDirectory() as folder,
        running(command, Path(folder, "log"), env={"MKL_NUM_THREADS": "1"}) as server,
        ThreadPoolExecutor(SLOTS) as pool,
        target.open("w") as file,
    ):
        server.wait_until(lambda: answers(f"{url}/health"), "llama-server to load its model", timeout=300)
        for record in pool.map(lambda one: _ask(url, *one), wanted):
            print(json.dumps(record), file=file, flush=True)


def _ask(url, request, asked):
    post = urllib.request.Request(f"{url}/v1/chat/completions", json.dumps(request).encode())
    post.add_header("content-type", "application/json")
    with urllib.request.urlopen(post, timeout=1800) as response:
        return {"request": request, "asked": asked, "body": response.read().decode(errors="surrogateescape")}
