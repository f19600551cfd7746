"""What a Pod's arguments and environment say about the engine in it."""

import re
from collections.abc import Iterator
from dataclasses import replace

from inferenceguard_filters.contract.jsontext import Json, as_objects, as_text
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_operator.workloads.engines import LAUNCHERS, Launcher, Reading, tokenizer_source
from inferenceguard_operator.workloads.launch import Launch, launches

__all__ = ["engine_settings", "limit_setting", "tokenizer_source"]


def engine_settings(pod_spec: Json) -> ModelPolicy:
    """Never raises. What the spec does not show, such as a Secret or a config file, is left out."""
    engine, reading = _read(pod_spec)
    return ModelPolicy(
        engine=engine,
        context_length=reading.limit.tokens if reading.limit else None,
        names=tuple(dict.fromkeys(reading.names)),
        tokenizer=reading.tokenizer,
        chat_template=reading.chat_template,
    )


def limit_setting(pod_spec: Json) -> str | None:
    """The flag or variable behind `context_length`, such as `--max-model-len`."""
    limit = _read(pod_spec)[1].limit
    return limit.setting if limit else None


def _read(pod_spec: Json) -> tuple[Engine | None, Reading]:
    for launcher, launch in _candidates(as_objects(pod_spec.get("containers"))):
        return launcher.engine, launcher.read(launch)
    return None, Reading()


def _candidates(containers: list[Json]) -> Iterator[tuple[Launcher, Launch]]:
    """A command is surer than an image, which a sidecar may share."""
    parsed = [(container, launches(container)) for container in containers]
    for _, commands in parsed:
        for launch in commands:
            yield from _by_program(launch)
    for container, commands in parsed:
        image = re.split("[:@]", as_text(container.get("image")).rpartition("/")[2])[0]
        for launcher in LAUNCHERS:
            if image and commands and re.fullmatch(launcher.image, image):
                # The words of another program, such as a start script, need not mean what the engine's do.
                yield launcher, _after(commands[-1], len(commands[-1].words) if container.get("command") else 0)
    for _, commands in parsed:
        if commands and {"OPTION_MODEL_ID", "OPTION_ROLLING_BATCH", "OPTION_ASYNC_MODE"} & commands[-1].env.keys():
            yield next(launcher for launcher in LAUNCHERS if launcher.engine is Engine.DJL), commands[-1]


def _by_program(launch: Launch) -> Iterator[tuple[Launcher, Launch]]:
    if launch.words[:1] in (("echo",), ("printf",), ("which",), ("chmod",)):
        return
    for index, word in enumerate(launch.words, start=1):
        following = launch.words[index] if index < len(launch.words) else None
        for launcher in LAUNCHERS:
            if re.fullmatch(launcher.program, word.rpartition("/")[2]) and launcher.subcommand in (None, following):
                yield launcher, _after(launch, index)


def _after(launch: Launch, start: int) -> Launch:
    words = launch.words[start:]
    return replace(launch, words=words[1:] if words[:1] == ("serve",) else words)
