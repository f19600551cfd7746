"""What an engine's flags say of its Pods: how many make one group, which of them serve, and with how many ranks."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from inferenceguard_filters.contract.jsontext import Json, as_text
from inferenceguard_operator.workloads.launch import Launch, Setting, launches

UNKNOWN_SIZE = 1 << 31
MAX_RANKS = 256
_MAY_BE_MULTI_NODE = re.compile(r"nnodes|data.parallel|-dp|-n\b")
"""Every Pod of the cluster is read, so only the few that match are parsed."""


class Layout(NamedTuple):
    nodes: int = 1
    each_serves: bool = False
    """Every Pod has an API server, and something outside balances over them."""
    ranks: int = 1
    """The data-parallel ranks that one serving Pod's API reaches."""
    has_port_per_rank: bool = False
    """Rank N then listens on the first port plus N."""


def layout_of(pod_spec: Json) -> Layout:
    commands = list(_commands(pod_spec))

    def flag(*names: str) -> Setting | None:
        return next(filter(None, (command.setting(*names) for command in commands)), None)

    # A script may add --headless for some of the Pods. With a start rank and without that, vLLM balances in each Pod.
    own_rank = flag("--data-parallel-rank", "-dpn", "--data-parallel-external-lb", "-dpe")
    multi_port = flag("--data-parallel-multi-port-external-lb", "-dpm")
    hybrid = multi_port or flag("--data-parallel-hybrid-lb", "-dph")
    start_rank = flag("--data-parallel-start-rank", "-dpr")
    each_serves = bool(hybrid or ((own_rank or start_rank) and not flag("--headless")))
    size, local = flag("--data-parallel-size", "-dp", "--dp-size", "--dp"), flag("--data-parallel-size-local", "-dpl")
    ranks, ranks_here = _number(size), 1 if own_rank else _number(local)
    reached = (ranks_here if each_serves else ranks) or 1
    layout = Layout(1, each_serves, reached if reached <= MAX_RANKS else 1, bool(multi_port))
    if nodes := flag("--nnodes", "-n"):
        return layout._replace(nodes=_number(nodes) or UNKNOWN_SIZE)
    if ranks and ranks_here:
        return layout._replace(nodes=max(1, ranks // ranks_here))
    return layout._replace(nodes=UNKNOWN_SIZE) if size and (own_rank or hybrid or start_rank) else layout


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
