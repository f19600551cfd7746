"""Counting in the test's own process, and an Admitter with real counting processes."""

import asyncio
import contextlib
import functools
import json
from pathlib import Path
from types import SimpleNamespace

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from inferenceguard_filters import dialects
from inferenceguard_filters.budget import assessment
from inferenceguard_filters.budget.admission import Admitter
from inferenceguard_filters.budget.fit import Budget
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.model import BudgetPolicy, ModelPolicy
from inferenceguard_filters.counting import loader
from inferenceguard_filters.counting.counter import Counter
from inferenceguard_filters.counting.vocabulary import Source
from inferenceguard_filters.detectors import DEFAULT_CHECKS
from rigs.client import CHAT
from rigs.smollm import tokenizer_folder

DATA = Path(__file__).parents[1] / "data" / "counts"
TEMPLATES = {"builtin": None} | {file.stem: file.read_text() for file in sorted(DATA.glob("templates/*.jinja"))}


def policy(name="demo", budget=None, checks=None, replicas=(), api_key=None, **model):
    model = {"tokenizer": str(tokenizer_folder()), "context_length": 4096} | model
    responses = {"checks": checks or DEFAULT_CHECKS}
    return Policy(
        name=name,
        model=ModelPolicy(**model),
        budget=BudgetPolicy(**budget or {}),
        responses=responses,
        replicas=replicas,
        api_key=api_key,
    )


vocabulary = functools.cache(loader.load)


@functools.cache
def _counter(source):
    return Counter(vocabulary(source.tokenizer, source.profile.tokenizer_as_file), source)


def counter(guard):
    return _counter(Source.of(guard.model))


def read(request, path=CHAT):
    raw = request if isinstance(request, bytes) else json.dumps(request).encode()
    return assessment.read(dialects.for_path(path), raw)


def counts(guard, request, path=CHAT):
    prompts = read(request, path).prompts
    return [counter(guard).count(prompt, guard.model.context_length) for prompt in prompts]


def assess(guard, request, path=CHAT):
    parsed = read(request, path)
    budget = Budget.of(guard).for_request(parsed)
    found = counts(guard, request, path) if guard.model.tokenizer else assessment.uncounted(parsed, budget)
    return assessment.assess(parsed, budget, found)


async def until(condition, seconds=120):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.02)


async def prepare(admitter, *guards):
    admitter.prepare(guards)
    await until(lambda: all(admitter.state(guard).reason != "Loading" for guard in guards))


@contextlib.asynccontextmanager
async def admitting(*guards):
    admitter = Admitter()
    try:
        await prepare(admitter, *guards)
        yield admitter
    finally:
        await admitter.close()


async def admit(admitter, guard, request, path=CHAT, **options):
    raw = request if isinstance(request, bytes) else json.dumps(request).encode()
    return await admitter.admit(guard, dialects.for_path(path), raw, **options)


@contextlib.asynccontextmanager
async def stub(status, body, headers=None):
    """A server with one answer to everything. It keeps the path, headers and body of each request."""
    seen = SimpleNamespace(requests=[], address=None)

    async def answer(request):
        seen.requests.append((request.path, request.headers, await request.read()))
        return web.json_response(body, status=status, headers=headers)

    async with RawTestServer(answer) as server:
        seen.address = f"127.0.0.1:{server.port}"
        yield seen
