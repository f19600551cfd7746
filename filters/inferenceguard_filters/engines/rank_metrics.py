"""How vLLM and SGLang tell their data-parallel ranks apart in their metrics."""

import re
from collections import defaultdict

RANKED_LINE = re.compile(rb'^(vllm|sglang):\w+\{(?:.*,)?(?:engine|dp_rank)="(\d{1,9})".*', re.M)


def counters_by_rank(counters: bytes, ranks: int) -> list[bytes]:
    """Each rank's lines of the engine's counters. If some rank has none, each gets them all.

    The label counts the ranks of the whole group, and the header only those behind one port.
    """
    lines = defaultdict(list)
    for found in RANKED_LINE.finditer(counters) if ranks > 1 else ():
        lines[int(found[2])].append(found[0])
    return [b"\n".join(lines[label]) for label in sorted(lines)] if len(lines) == ranks else [counters] * ranks
