"""What an engine's flags say of its Pods: how many make one replica, and which of them take requests."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from inferenceguard_filters.contract.jsontext import Json, as_text
from inferenceguard_operator.workloads.launch import Launch, Setting, launches

UNKNOWN_SIZE = 1 << 31
_MAY_BE_MULTI_NODE = re.compile(r"nnodes|data.parallel|-dp|-n\b")
"""Every Pod of the cluster is read, so only the few that match are parsed."""


class Layout(NamedTuple):
    nodes: int = 1
    each_serves: bool = False
    """Every Pod has an API server, and something outside balances over them."""


def layout_of(pod_spec: Json) -> Layout:
    commands = list(_commands(pod_spec))

    def flag(*names: str) -> Setting | None:
        return next(filter(None, (command.setting(*names) for command in commands)), None)

    # A script may add --headless for some of the Pods. With a start rank and without that, vLLM balances in each Pod.
    own_rank = flag("--data-parallel-rank", "-dpn", "--data-parallel-external-lb", "-dpe")
    hybrid = flag("--data-parallel-hybrid-lb", "-dph", "--data-parallel-multi-port-external-lb", "-dpm")
    start_rank = flag("--data-parallel-start-rank", "-dpr")
    each_serves = bool(hybrid or ((own_rank or start_rank) and not flag("--headless")))
    if nodes := flag("--nnodes", "-n"):
        return Layout(_number(nodes) or UNKNOWN_SIZE, each_serves)
    size, local = flag("--data-parallel-size", "-dp"), flag("--data-parallel-size-local", "-dpl")
    if not (size and (own_rank or hybrid or start_rank or local)):
        return Layout(1, each_serves)
    ranks, ranks_here = _number(size), 1 if own_rank else _number(local)
    if ranks and ranks_here:
        return Layout(max(1, ranks // ranks_here), each_serves)
    return Layout(UNKNOWN_SIZE if own_rank or hybrid or start_rank else 1, each_serves)


def _commands(pod_spec: Json) -> Iterator[Launch]:
    for container in pod_spec["containers"]:
        texts = [*container.get("command", ()), *container.get("args", ())]
        texts += [as_text(variable.get("value")) for variable in container.get("env", ())]
        if not any(map(_MAY_BE_MULTI_NODE.search, texts)):
            continue
        is_vllms_entrypoint = "vllm" in container.get("image", "") and not container.get("command")
        for command in launches(container):
            # Many programs take -n. It counts the nodes only after vLLM's name.
            names = (at for at, word in enumerate(command.words) if re.fullmatch(r"(.*/)?vllm(\.entrypoints.*)?", word))
            start = 0 if is_vllms_entrypoint else next(names, len(command.words))
            words = (word for at, word in enumerate(command.words) if at >= start or word.partition("=")[0] != "-n")
            yield Launch(tuple(words), {})


def _number(setting: Setting | None) -> int | None:
    text = setting.text if setting else None
    return int(text) if text and text.isdecimal() and len(text) < 10 else None
