"""Asks replicas what they serve."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import aiohttp

from inferenceguard_filters import jsontext
from inferenceguard_filters.jsontext import as_count, as_object, as_objects, as_text
from inferenceguard_filters.policy.model import Engine, ModelPolicy

_TIMEOUT = aiohttp.ClientTimeout(total=5)
_OWNERS = {"vllm": Engine.VLLM, "sglang": Engine.SGLANG, "llamacpp": Engine.LLAMA_CPP}


@dataclass(frozen=True)
class Discovered:
    """What a guard's replicas said of themselves."""

    model: ModelPolicy = ModelPolicy()
    """`tokenizer` is the engine's own word, unchecked: it may be a folder that only the engine has."""
    unauthorized: bool = False
    """A replica wanted an API key, or another one."""
    notes: tuple[str, ...] = ()
    """Sentences for status: what could not be learned, and where replicas differ."""


async def discover(
    session: aiohttp.ClientSession, replicas: Sequence[str], api_key: str | None, previous: Discovered | None = None
) -> Discovered:
    """Never raises. While no replica answers, what was learned before stands."""
    answers = [found for found in await asyncio.gather(*(_ask(session, one, api_key) for one in replicas)) if found]
    return answers[0] if answers else previous or Discovered()


async def _ask(session: aiohttp.ClientSession, replica: str, api_key: str | None) -> Discovered | None:
    headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        url = f"http://{replica}/v1/models"
        async with session.get(url, headers=headers, timeout=_TIMEOUT, allow_redirects=False) as response:
            if response.status in (401, 403):
                return Discovered(unauthorized=True)
            models = as_objects(as_object(jsontext.parse(await response.read())).get("data"))
    except (aiohttp.ClientError, TimeoutError):
        return None
    except ValueError:
        models = []
    first = models[0] if models else {}
    return Discovered(
        ModelPolicy(
            names=tuple(filter(None, (as_text(model.get("id")) for model in models))),
            tokenizer=as_text(first.get("root")) or None,
            context_length=as_count(first.get("max_model_len")),
            engine=_OWNERS.get(as_text(first.get("owned_by")), Engine.GENERIC),
        )
    )
