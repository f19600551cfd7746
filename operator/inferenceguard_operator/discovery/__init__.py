"""Asks replicas what they serve, and makes one model of their answers."""

import asyncio
import contextlib
import random
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_filters.engine_client import EngineClient, NoAnswer, Untrusted
from inferenceguard_operator.discovery import untrusted
from inferenceguard_operator.discovery.base import Refused
from inferenceguard_operator.discovery.pod import engine_settings, limit_setting
from inferenceguard_operator.discovery.replica import Description, describe
from inferenceguard_operator.discovery.untrusted import MAX_NAMES
from inferenceguard_operator.workloads.offer import Trouble

__all__ = ["MAX_CONCURRENT_REPLICAS", "MAX_NAMES", "Discovered", "discover_model", "engine_settings", "limit_setting"]

MAX_CONCURRENT_REPLICAS = 16
DEADLINE_SECONDS = 20
_COMPARED = {
    "engine": "engine",
    "engine_version": "engine version",
    "tokenizer": "tokenizer",
    "chat_template": "chat template",
}


@dataclass(frozen=True)
class Discovered:
    """What a guard's replicas said of themselves."""

    model: ModelPolicy = ModelPolicy()
    """`tokenizer` is the engine's own word, unchecked: it may be a folder that only the engine has."""
    unauthorized: bool = False
    """A replica wanted an API key, or another one."""
    notes: tuple[str, ...] = ()
    """Sentences for status: what could not be learned, and where replicas differ."""
    replicas: Mapping[str, Description] = field(default_factory=dict)
    """The last answer of each current replica that has given one, by address."""
    answered: frozenset[str] = frozenset()
    """Those that answered this time."""
    waiting: frozenset[str] = frozenset()
    """Those at the readiness gate. What they say is no part of the model."""
    troubles: Mapping[str, Trouble] = field(default_factory=dict)
    apis: Mapping[str, Mapping[str, bool]] = field(default_factory=dict)
    """By revision and path."""
    untrusted: Mapping[str, str] = field(default_factory=dict)
    """By address, why a replica's certificate was refused this time."""

    def without(self, waiting: Collection[str]) -> "Discovered":
        """The model of the other replicas. If none of those has answered, it stays as it was."""
        found = replace(self, waiting=frozenset(waiting))
        if not (models := [replica.model for replica in found._counted.values()]):
            return found
        model = _merged(models, self.model)
        adapters = {name for replica in found._counted.values() for name in replica.adapters}
        model = model.model_copy(update={"adapters": tuple(sorted(adapters.intersection(model.names)))})
        return replace(found, model=model, notes=(*_differences(models), *_gaps(model, found._counted)))

    @property
    def _counted(self) -> dict[str, Description]:
        return {address: replica for address, replica in self.replicas.items() if address not in self.waiting}

    @property
    def holders(self) -> dict[str, tuple[str, ...]]:
        """For each model name that only some replicas serve, those replicas."""
        counted = self._counted
        found = {
            name: tuple(address for address, replica in counted.items() if name in replica.model.names)
            for name in self.model.names
        }
        return {name: holders for name, holders in found.items() if 0 < len(holders) < len(counted)}


async def discover_model(
    replicas: Sequence[str],
    access: Access,
    previous: Discovered | None = None,
    pods: Mapping[str, Json] | None = None,
    waiting: Collection[str] = (),
) -> Discovered:
    """Never raises. While no replica answers, what was learned before stands. `pods` has Pod specs by address."""
    previous = previous or Discovered()
    settings = {address: _pod_settings((pods or {}).get(address, {})) for address in sorted(replicas)}
    answers, refused, distrust = await _ask_all(settings, access, previous.replicas)
    known = {address: said for address in settings if (said := answers.get(address, previous.replicas.get(address)))}
    are_all_waiting = settings.keys() <= set(waiting)
    if are_all_waiting and not previous.model.engine:
        waiting = ()  # A guard's first Pods have nothing to spoil, and its canaries need their window.
    unauthorized = bool(refused if are_all_waiting else refused.difference(waiting))
    found = Discovered(previous.model, unauthorized, (), known, frozenset(answers), untrusted=distrust).without(waiting)
    described = [model for address, model in settings.items() if model.engine and address not in waiting]
    if found.model.engine or not described:
        return found
    return replace(found, model=_merged(described, previous.model).model_copy(update={"engine": None}))


def _pod_settings(pod_spec: Json) -> ModelPolicy:
    found = engine_settings(pod_spec)
    checked = {"names": untrusted.names(found.names), "chat_template": untrusted.template(found.chat_template)}
    return found.model_copy(update=checked)


async def _ask_all(
    pods: Mapping[str, ModelPolicy], access: Access, before: Mapping[str, Description]
) -> tuple[dict[str, Description], set[str], dict[str, str]]:
    answers: dict[str, Description] = {}
    refused: set[str] = set()
    distrust: dict[str, str] = {}
    # In a fixed order, the same hung replicas would use up the deadline every time.
    queue = iter(random.sample(list(pods), len(pods)))

    async def work() -> None:
        for address in queue:
            try:
                answers[address] = await describe(EngineClient(address, access), pods[address], before.get(address))
            except Refused:
                refused.add(address)
            except Untrusted as error:
                distrust[address] = str(error)
            except NoAnswer:
                pass

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(DEADLINE_SECONDS):
            await asyncio.gather(*(work() for _ in range(MAX_CONCURRENT_REPLICAS)))
    return answers, refused, distrust


def _merged(models: list[ModelPolicy], previous: ModelPolicy) -> ModelPolicy:
    """The way of counting changes once in a rollout: when the last replica that had the old one is gone."""
    lead = max(models, key=lambda model: (bool(model.tokenizer), _counting(model) == _counting(previous)))
    limits = {
        name: min(filter(None, (getattr(model, name) for model in models)), default=None)
        for name in ("context_length", "max_prompt_tokens")
    }
    habits = {name: any(getattr(model, name) for model in models) for name in ("truncates", "speculates")}
    return lead.model_copy(update={**limits, **habits, "names": _names([lead, *models])[:MAX_NAMES]})


def _names(models: Iterable[ModelPolicy]) -> tuple[str, ...]:
    return untrusted.names(name for model in models for name in model.names)


def _counting(model: ModelPolicy) -> tuple[object, ...]:
    return tuple(getattr(model, name) for name in _COMPARED)


def _differences(models: list[ModelPolicy]) -> Iterator[str]:
    for name, label in (("context_length", "context length"), ("max_prompt_tokens", "longest prompt")):
        if len(limits := {getattr(model, name) for model in models} - {None}) > 1:
            yield f"Replicas differ in {label}, from {min(limits)} to {max(limits)} tokens. The smallest applies."
    for name, label in _COMPARED.items():
        if len({getattr(model, name) for model in models} - {None}) > 1:
            yield f"Replicas differ in {label}, so counts may be off on some of them."
    if len({frozenset(model.names) for model in models}) > 1:
        yield "Replicas differ in the model names that they serve. A request goes to those that have its model."


def _gaps(model: ModelPolicy, known: Mapping[str, Description]) -> Iterator[str]:
    if not all(replica.complete for replica in known.values()):
        yield "A replica listed its models but did not answer further questions. Its real limit may be lower."
    if len(_names(replica.model for replica in known.values())) > MAX_NAMES:
        yield f"The engine lists over {MAX_NAMES} model names, and the rest are left out. Set model.names to choose."
    if model.engine is Engine.DJL and model.context_length:
        yield "The context length was read from the Pod's environment, which DJL's serving.properties overrides."
