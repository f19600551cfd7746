"""Has a real vLLM answer under each fault, and then, mended, give the probabilities of those answers' tokens.

That is the costly part, so each batch is written down as it ends, and a run that is stopped goes on where it was.
"""

import asyncio
import contextlib
import functools
import itertools
import json
import random

import numpy as np
from agreement import damage
from agreement.engines import observe, weights_for_vllm
from false_alarms.generations import ORDINARY, TOPICS

from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_filters.dialects.request import Chat
from inferenceguard_filters.engine_client import EngineClient
from inferenceguard_filters.engines import profile_for
from inferenceguard_filters.engines.scoring import SCORING
from inferenceguard_filters.spot_checks.scorer import SCORED_TOKENS, Scorer
from inferenceguard_operator.health.cache_canary import CachedPrompts
from inferenceguard_operator.health.canaries import CACHE, canaries_for
from inferenceguard_operator.health.probe import SpeechHistory, probe
from inferenceguard_operator.spec.health import Health
from rigs.llama import SERVED_NAME
from rigs.real import vllm

SOUND, EIGHT_BITS = "Sound", "Sound, 8-bit weights"
FOREIGN = "One request in ten answered from another's prompt"
OVERWRITTEN, OFTEN_OVERWRITTEN = "A KV block overwritten at every fourth step", "A KV block overwritten at every step"
HALF_LOST, FOUR_BITS, JUNK = "Half of the prompt lost", "4-bit weights", "A junk token, 2% of the time"
CALLERS = 48
FLAGS = ("--max-num-seqs", CALLERS, "--kv-cache-memory-bytes", 400_000_000)
_NEWLINE_TOKEN = 198
_SABOTAGE = {
    FOREIGN: ("swap_prompts", 10),
    OVERWRITTEN: ("overwrite_blocks", 4),
    OFTEN_OVERWRITTEN: ("overwrite_blocks", 1),
    HALF_LOST: ("lose_half_of_each_prompt", _NEWLINE_TOKEN),
    JUNK: ("pick_junk", 0.02),
}
_WEIGHTS = {EIGHT_BITS: damage.EIGHT_BITS, FOUR_BITS: damage.FAULTS[FOUR_BITS], SOUND: lambda _: None}
_PROBED = (SOUND, FOREIGN, OVERWRITTEN, HALF_LOST, JUNK, FOUR_BITS, OFTEN_OVERWRITTEN)
BATCHES = (
    *((SOUND, 200), (FOREIGN, 200), (OVERWRITTEN, 150), (HALF_LOST, 50), (FOUR_BITS, 100), (JUNK, 100)),
    *((EIGHT_BITS, 200), (FOREIGN, 200), (SOUND, 200), (OFTEN_OVERWRITTEN, 120), *[(SOUND, 200)] * 8),
)
"""In this order, a run that is cut short has some of each."""
TUNED_ON = 2
"""The constants of `surprise.py` were chosen on so many batches, which are therefore left out of every figure."""
_ROLES = ("Be brief.", "You are a teacher.", "You are a pirate.", "Be formal.", "Talk to a child.", "You are a poet.")
_ROLES += ("Be funny.", "You are an engineer.", "Use simple words.", "You are a historian.", "Be precise.", "Be kind.")
_SAMPLING = (
    {"temperature": 0},
    {"temperature": 0.7, "top_p": 0.9},
    {"temperature": 0.5},
    {"temperature": 1},
    {},
)
_LIMITS = (24, 24, 24, 24, 24, 24, 64)
_PATIENCE_SECONDS = 1800
_CANARY_WINDOW = 768
_ROUNDS = 3


def requests(batch, count):
    draw = random.Random(batch)
    for role, form, topic in draw.sample(list(itertools.product(_ROLES, ORDINARY, TOPICS)), count):
        messages = [{"role": "system", "content": role}, {"role": "user", "content": form.format(topic)}]
        yield {"model": SERVED_NAME, "messages": messages, "max_tokens": draw.choice(_LIMITS), **draw.choice(_SAMPLING)}


@contextlib.contextmanager
def suffering(url, kind, folder):
    def load(name):
        if not (file := folder / f"weights-{list(_WEIGHTS).index(name)}.npz").exists():
            np.savez(file, **weights_for_vllm(_WEIGHTS[name]))
        vllm.alter(url, "replace_weights", file)

    if kind in _SABOTAGE:
        vllm.alter(url, *_SABOTAGE[kind])
    elif kind != SOUND:
        load(kind)
    try:
        yield
    finally:
        vllm.mend(url)
        if kind not in (*_SABOTAGE, SOUND):
            load(SOUND)


def is_complete(folder, batches):
    return len(list(folder.glob("batch-*"))) >= batches and len(list(folder.glob("probes-*"))) == len(_PROBED)


def record(url, folder, batches):
    client = EngineClient(url.removeprefix("http://"), timeout_seconds=_PATIENCE_SECONDS)
    for number, (kind, count) in enumerate(BATCHES[:batches]):
        if not (file := folder / f"batch-{number:02}.json").exists():
            with suffering(url, kind, folder):
                answers = asyncio.run(_each(_answer, client, requests(number, count), CALLERS))
            file.write_text(json.dumps({"kind": kind, "answers": asyncio.run(_each(_score, client, answers, 16))}))
            print(f"Recorded batch {number}: {kind}", flush=True)


def record_probes(url, folder):
    """What the canaries and agreement see of each fault, on an otherwise idle replica."""
    model = ModelPolicy(names=(SERVED_NAME,), context_length=_CANARY_WINDOW, engine=Engine.VLLM)
    address, canaries = url.removeprefix("http://"), {one.name: one for one in canaries_for(Health(), model)}

    async def ask(canary):
        return await probe([address], canary, Access(), SpeechHistory(), _PATIENCE_SECONDS, _PATIENCE_SECONDS)

    for number, kind in enumerate(_PROBED):
        if not (file := folder / f"probes-{number}.json").exists():
            with suffering(url, kind, folder):
                seen, prompts = observe(kind, url, model, rounds=_ROUNDS, only=()), CachedPrompts()
                for name in ("answer", "long-prefix", CACHE):
                    check = functools.partial(prompts.check, ask=ask) if name == CACHE else ask
                    seen["canaries"][name] = [asyncio.run(check(canaries[name])) for _ in range(_ROUNDS)]
            file.write_text(json.dumps(seen))
            print(f"Recorded the probes: {kind}", flush=True)


async def _each(work, client, items, at_once):
    turns = asyncio.Semaphore(at_once)

    async def one(item):
        async with turns:
            return await work(client, item)

    return await asyncio.gather(*map(one, items))


async def _answer(client, request):
    async with client.ask("/v1/chat/completions", request) as response:
        return {"request": request, "text": (await response.json())["choices"][0]["message"]["content"] or ""}


async def _score(client, answer):
    scorer, request = Scorer(client, SCORING[Engine.VLLM], {"model": SERVED_NAME}), answer["request"]
    prompt = await scorer.tokens_of(profile_for(Engine.VLLM).question_about_chat(Chat(request), request))
    tokens = (await scorer.tokens_of_text(answer["text"]))[:SCORED_TOKENS]
    return answer | {"prompt_tokens": len(prompt), "odds": await scorer.odds(prompt, tokens) if tokens else []}
