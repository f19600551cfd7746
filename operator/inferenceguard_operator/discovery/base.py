"""What each engine's file fills in, and the helpers that it does so with."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_object
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_filters.engine_client import EngineClient, NoAnswer
from inferenceguard_operator.discovery.untrusted import tokenizer_source
from inferenceguard_operator.workloads.launch import Launch, Setting

_BUSY_STATUSES = (408, 429, 500, 502, 503, 504)


class Refused(Exception):
    """The replica wants an API key, or another one."""


@dataclass(frozen=True)
class Server:
    """One replica's routes."""

    client: EngineClient
    last_answer: ModelPolicy = ModelPolicy()
    """What this same server said at the last refresh."""

    async def page(self, path: str, query: Json | None = None) -> Json:
        """Empty unless the answer is a JSON object. `query` makes it a POST."""
        async with self.client.ask(path, query) as response:
            if response.status in (401, 403):
                raise Refused
            if response.status in _BUSY_STATUSES:
                raise NoAnswer
            return as_object(await response.json()) if response.status == 200 else {}

    async def has_metric(self, prefix: bytes) -> bool | None:
        """None if the page does not come, which is no reason to doubt the server's other answers."""
        try:
            async with self.client.ask("/metrics") as response:
                return response.status == 200 and prefix in await response.read()
        except NoAnswer:
            return None

    async def optional_page(self, path: str, query: Json | None = None) -> Json:
        """For routes that an engine may lack, or keep for its administrators."""
        try:
            return await self.page(path, query)
        except Refused:
            return {}


@dataclass(frozen=True)
class Limit:
    tokens: int
    setting: str


@dataclass(frozen=True)
class PodSettings:
    limit: Limit | None = None
    names: tuple[str, ...] = ()
    tokenizer: str | None = None
    chat_template: str | None = None
    truncates: bool = False
    speculates: bool = False
    sampling_flags: dict[str, float] | None = None


@dataclass(frozen=True)
class EngineReader:
    """How one engine is recognised, and how its settings are read."""

    engine: Engine
    programs: Mapping[str, str | None]
    """Patterns for the files or modules that start it, each with the subcommand that must follow, if any."""
    read_pod: Callable[[Launch], PodSettings]
    ask: Callable[[Server, ModelPolicy], Awaitable[ModelPolicy]] | None = None
    """Adds what the engine's own routes tell. With no `owned_by`, it also sets `engine` if it knows the answers."""
    owned_by: str | None = None
    """How it signs its entries in /v1/models."""
    image: str = ""
    """A pattern for the last part of the image's name, for when its entrypoint hides the program."""
    variables: frozenset[str] = frozenset()
    """Environment variables that only this engine has."""


def updated(model: ModelPolicy, **found: Any) -> ModelPolicy:
    return model.model_copy(update={field: value for field, value in found.items() if value})


def with_tokenizer(known: ModelPolicy, source: str | None) -> ModelPolicy:
    """If the Pod named a revision of the same tokenizer, that revision stays."""
    return known if (known.tokenizer or "").partition("@")[0] == source else updated(known, tokenizer=source)


def limit_of(setting: Setting | None, units: Mapping[str, int] | None = None) -> Limit | None:
    found = re.fullmatch(r"([0-9]{1,10}(\.[0-9]{1,9})?)([A-Za-z]*)", (setting.text or "").strip()) if setting else None
    if not setting or not found:
        return None
    unit = (units or {}).get(found[3], 0) if found[3] else 1
    if found[2] and unit % 1000:  # Only decimal units take a fraction.
        return None
    tokens = int(Decimal(found[1]) * unit)
    return Limit(tokens, setting.name) if 0 < tokens < 2**31 else None


def tokenizer_of(launch: Launch, flags: tuple[str, ...], model: str | None, revisions: tuple[str, ...]) -> str | None:
    source = launch.text(*flags) if launch.setting(*flags) else model
    revision = next(filter(None, map(launch.text, revisions)), None)
    return tokenizer_source(source, revision)


def names_of(setting: Setting | None, default: str | None = None) -> tuple[str, ...]:
    return setting.values if setting else (default,) if default else ()


def template_of(text: str | None) -> str | None:
    """The flag also takes a file or a built-in name, which only the engine can read."""
    return text if text and "{{" in text else None
