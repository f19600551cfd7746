"""A guard that is told nothing discovers each engine, and counts a prompt as the engine does."""

import json
import re

import pytest
import zstandard

from rigs.client import ask
from rigs.real import ollama, sglang, vllm
from rigs.real.guard import EACH_ENGINE
from rigs.real.scenes import CAPITAL, COMMON_APIS, PATHS, WEATHER_TOOL, request_for

WINDOWS = {"vllm": vllm.WINDOW, "sglang": sglang.WINDOW, "ollama": ollama.WINDOW}
TEXTS = ["Add 1234 and 56.7", "東京の天気は？ 👩\u200d👧", "  def f(x):\n\treturn x \n", "a<|im_end|>b"]
TURNS = [
    {"role": role, "content": text} for role, text in zip(["system", "user", "assistant", "user"], TEXTS, strict=True)
]
PARTS = [{"role": "user", "content": [{"type": "text", "text": text} for text in TEXTS]}]
PROMPTS = {
    **{api: (api, {}) for api in COMMON_APIS},
    "turns": ("chat", {"messages": TURNS}),
    "parts": ("chat", {"messages": PARTS}),
    "tools": ("chat", {"tools": [WEATHER_TOOL]}),
    "token-ids": ("completions", {"prompt": [504, 1917, 314]}),
    "system": ("messages", {"system": TEXTS[2]}),
    "instructions": ("responses", {"instructions": TEXTS[2]}),
}


def _hang_up(_):
    raise ConnectionAbortedError


@pytest.mark.parametrize("engine", EACH_ENGINE)
def test_the_engine_and_its_window_are_discovered(engine, replicas, guard):
    running = guard(replicas(engine)[-1])
    refusal = running.ask(request_for("chat", "one two " * 4000, 8))
    assert (refusal.status, refusal.code) == (400, "context_length_exceeded")
    assert f"maximum context length is {WINDOWS[engine]} tokens".encode() in refusal.body
    assert running.ask(request_for("chat", CAPITAL, 2)).status == 200
    running.program.wait_until(lambda: f'gen_ai_provider_name="{engine}"' in running.scrape().lower(), "its name")


@pytest.mark.ollama
def test_ollama_serves_zstd_through_the_guard_and_an_overflow_in_it_is_refused(replicas, guard):
    def send(text):
        body = zstandard.compress(json.dumps(request_for("responses", text, 8)).encode())
        return guard(replicas("ollama")[-1]).ask(body, PATHS["responses"], {"content-encoding": "zstd"})

    assert send(CAPITAL).status == 200
    assert send("one two " * 4000).code == "context_length_exceeded"


# Ollama is missing, because it gives out neither its tokenizer nor a count. Its prompts only get a lower bound.
@pytest.mark.parametrize(("api", "fields"), PROMPTS.values(), ids=PROMPTS)
@pytest.mark.parametrize("engine", EACH_ENGINE[:2])
def test_a_prompt_is_counted_exactly(engine, api, fields, replicas, guard):
    """Our count is read from what the guard does with a limit that cannot fit: it lowers the limit, or refuses."""
    url, window = replicas(engine)[-1], WINDOWS[engine]
    seen = guard(url).ask(request_for(api, TEXTS[1], window, stream=True) | fields, PATHS[api], on_piece=_hang_up)
    if seen.status == 200:
        ours = window - int(seen.headers["x-inferenceguard-max-tokens"])
    else:
        ours = int(re.search(rb"The prompt has (\d+) tokens", seen.body)[1])

    usage = ask(url, request_for(api, TEXTS[1], 16) | fields, PATHS[api], timeout=300).json["usage"]
    theirs = sum(usage.get(name) or 0 for name in ("prompt_tokens", "input_tokens", "cache_read_input_tokens"))
    assert ours == theirs
