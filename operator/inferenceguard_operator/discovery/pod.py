"""What a Pod's arguments and environment say about the engine in it."""

import re
from collections.abc import Iterator
from dataclasses import replace

from inferenceguard_filters.contract.jsontext import Json, as_objects, as_text
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_operator.discovery.base import EngineReader, PodSettings
from inferenceguard_operator.discovery.readers import READERS
from inferenceguard_operator.workloads.launch import Launch, launches

_SPECULATION = re.compile(r"speculat|draft|(^--|_)spec[-_]|^-(sc|md|hfd|hfrd)$", re.IGNORECASE)
"""The engines' flags and variables for speculative decoding differ, and change often, but share these words."""


def engine_settings(pod_spec: Json) -> ModelPolicy:
    """Never raises. What the spec does not show, such as a Secret or a config file, is left out."""
    engine, found = _read(pod_spec)
    return ModelPolicy(
        engine=engine,
        context_length=found.limit.tokens if found.limit else None,
        names=tuple(dict.fromkeys(found.names)),
        tokenizer=found.tokenizer,
        chat_template=found.chat_template,
        truncates=found.truncates,
        speculates=found.speculates,
        sampling_flags=found.sampling_flags,
    )


def limit_setting(pod_spec: Json) -> str | None:
    """The flag or variable behind `context_length`, such as `--max-model-len`."""
    limit = _read(pod_spec)[1].limit
    return limit.setting if limit else None


def _read(pod_spec: Json) -> tuple[Engine | None, PodSettings]:
    for reader, launch in _candidates(as_objects(pod_spec.get("containers"))):
        return reader.engine, replace(reader.read_pod(launch), speculates=_speculates(launch))
    return None, PodSettings()


def _speculates(launch: Launch) -> bool:
    flags = (word.partition("=")[0] for word in launch.words if word.startswith("-"))
    return any(map(_SPECULATION.search, (*flags, *launch.env)))


def _candidates(containers: list[Json]) -> Iterator[tuple[EngineReader, Launch]]:
    """The surest signs come first: a command, then an image, which a sidecar may share, then a variable."""
    parsed = [(container, launches(container)) for container in containers]
    for _, commands in parsed:
        for launch in commands:
            yield from _by_program(launch)
    for container, commands in parsed:
        image = re.split("[:@]", as_text(container.get("image")).rpartition("/")[2])[0]
        for reader in READERS:
            if image and commands and re.fullmatch(reader.image, image):
                # The words of another program, such as a start script, need not mean what the engine's do.
                yield reader, _after(commands[-1], len(commands[-1].words) if container.get("command") else 0)
    for _, commands in parsed:
        for reader in READERS:
            if commands and reader.variables & commands[-1].env.keys():
                yield reader, commands[-1]


def _by_program(launch: Launch) -> Iterator[tuple[EngineReader, Launch]]:
    if launch.words[:1] in (("echo",), ("printf",), ("which",), ("chmod",)):
        return
    for index, word in enumerate(launch.words, start=1):
        following = launch.words[index] if index < len(launch.words) else None
        for reader in READERS:
            for program, subcommand in reader.programs.items():
                if re.fullmatch(program, word.rpartition("/")[2]) and subcommand in (None, following):
                    yield reader, _after(launch, index)


def _after(launch: Launch, start: int) -> Launch:
    words = launch.words[start:]
    return replace(launch, words=words[1:] if words[:1] == ("serve",) else words)
