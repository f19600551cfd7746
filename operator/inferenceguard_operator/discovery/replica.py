"""What one replica is: its own word first, then its Pod's."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from inferenceguard_filters.contract.jsontext import Json, as_list, as_object, as_objects, as_text
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_operator.discovery import untrusted
from inferenceguard_operator.discovery.asking import Asker, NoAnswer
from inferenceguard_operator.discovery.engines import OWNERS, READERS, UNSIGNED, updated
from inferenceguard_operator.workloads import tokenizer_source

_T = TypeVar("_T")


@dataclass(frozen=True)
class Replica:
    model: ModelPolicy
    complete: bool = True
    """False while it has answered /v1/models only."""
    listing: ModelPolicy = ModelPolicy()
    """What /v1/models and the Pod gave. While that stays the same, it is taken to be the same server."""


async def examine(ask: Asker, pod: ModelPolicy, before: Replica | None) -> Replica:
    """Raises NoAnswer or Refused if /v1/models does."""
    listing = _listing(as_objects((await ask.page("/v1/models")).get("data")), pod)
    settled = before if before and before.complete and _same_server(before.listing, listing) else None
    try:
        return Replica(await _details(ask, listing, settled), listing=listing)
    except NoAnswer:
        if settled:
            return Replica(updated(settled.model, names=_names(settled, listing)), listing=listing)
        return Replica(updated(listing, engine=listing.engine or Engine.GENERIC), False, listing)


def _same_server(before: ModelPolicy, now: ModelPolicy) -> bool:
    """Adapters, which come after the first name, may change."""
    return updated(before, names=before.names[:1]) == updated(now, names=now.names[:1])


def _names(settled: Replica, listing: ModelPolicy) -> tuple[str, ...]:
    return settled.model.names if settled.listing.names == listing.names else listing.names


async def _details(ask: Asker, listing: ModelPolicy, settled: Replica | None) -> ModelPolicy:
    engine = listing.engine or (settled.model.engine if settled else None)
    for candidate in (engine,) if engine else UNSIGNED:
        found = await READERS[candidate](ask, listing) if candidate in READERS else listing
        if found.engine:
            return found
    return updated(listing, engine=Engine.GENERIC)


def _listing(cards: list[Json], pod: ModelPolicy) -> ModelPolicy:
    bases = [card for card in cards if not card.get("parent")]
    engine = _agreed(OWNERS.get(as_text(card.get("owned_by"))) for card in bases)
    if engine and pod.engine not in (None, engine, Engine.DJL):
        pod = ModelPolicy()  # Its arguments are another program's.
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
