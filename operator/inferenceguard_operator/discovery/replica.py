"""Finds out what one replica serves. What the engine says wins over what its Pod says."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from inferenceguard_filters.contract.jsontext import Json, as_list, as_object, as_objects, as_text
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_filters.engine_client import EngineClient, NoAnswer
from inferenceguard_operator.discovery import untrusted
from inferenceguard_operator.discovery.base import Server, updated
from inferenceguard_operator.discovery.readers import READERS
from inferenceguard_operator.discovery.untrusted import tokenizer_source

_T = TypeVar("_T")
_OWNERS = {reader.owned_by: reader.engine for reader in READERS}


@dataclass(frozen=True)
class Description:
    """What one replica said of itself."""

    model: ModelPolicy
    complete: bool = True
    """False while it has answered /v1/models only."""
    listing: ModelPolicy = ModelPolicy()
    """What /v1/models and the Pod gave. While that stays the same, it is taken to be the same server."""
    adapters: frozenset[str] = frozenset()


async def describe(client: EngineClient, pod: ModelPolicy, before: Description | None) -> Description:
    """Raises NoAnswer or Refused if /v1/models does."""
    cards = as_objects((await Server(client).page("/v1/models")).get("data"))
    listing = _listing(cards, pod)
    adapters = untrusted.names(
        name for card in cards if card.get("parent") for name in _card_names(card, listing.engine)
    )
    return replace(await _describe(client, listing, before), adapters=frozenset(adapters))


async def _describe(client: EngineClient, listing: ModelPolicy, before: Description | None) -> Description:
    settled = before if before and before.complete and _same_server(before.listing, listing) else None
    server = Server(client, settled.model) if settled else Server(client)
    try:
        return Description(await _details(server, listing), listing=listing)
    except NoAnswer:
        if settled:
            return Description(updated(settled.model, names=_names(settled, listing)), listing=listing)
        return Description(updated(listing, engine=listing.engine or Engine.GENERIC), False, listing)


def _same_server(before: ModelPolicy, now: ModelPolicy) -> bool:
    """Adapters, which come after the first name, may change."""
    return updated(before, names=before.names[:1]) == updated(now, names=now.names[:1])


def _names(settled: Description, listing: ModelPolicy) -> tuple[str, ...]:
    return settled.model.names if settled.listing.names == listing.names else listing.names


async def _details(server: Server, listing: ModelPolicy) -> ModelPolicy:
    """An engine that is not yet known is tried as each of those that leave no mark in /v1/models."""
    engine = listing.engine or server.last_answer.engine
    for reader in READERS:
        is_candidate = reader.engine is engine if engine else not reader.owned_by
        if is_candidate and reader.ask and (found := await reader.ask(server, listing)).engine:
            return found
    return updated(listing, engine=listing.engine or Engine.GENERIC)


def _listing(cards: list[Json], pod: ModelPolicy) -> ModelPolicy:
    bases = [card for card in cards if not card.get("parent")]
    engine = _agreed(_OWNERS.get(as_text(card.get("owned_by"))) for card in bases)
    if engine and pod.engine not in (None, engine, Engine.DJL):
        pod = ModelPolicy()  # The arguments that were read are another program's. DJL does run others inside it.
    # SGLang's `root` is only the served name, which could be the hub id of some other model.
    root = None if engine is Engine.SGLANG else _agreed(tokenizer_source(as_text(card.get("root"))) for card in bases)
    return updated(
        pod,
        engine=None if pod.engine is Engine.DJL else engine,
        names=untrusted.names(name for card in cards for name in _card_names(card, engine)),
        context_length=_agreed(map(_card_limit, bases)),
        # Only the Pod shows --tokenizer and --revision.
        tokenizer=pod.tokenizer or root,
    )


def _card_names(card: Json, engine: Engine | None) -> list[object]:
    name, parent = as_text(card.get("id")), as_text(card.get("parent"))
    qualified = [f"{parent}:{name}"] if engine is Engine.SGLANG and parent and name else []
    return [name, *qualified, *as_list(card.get("aliases"))]


def _card_limit(card: Json) -> int | None:
    return untrusted.tokens(card.get("max_model_len") or as_object(card.get("meta")).get("n_ctx"))


def _agreed(values: Iterable[_T]) -> _T | None:
    """A router lists several models, and one's limit or tokenizer must not be applied to another."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
