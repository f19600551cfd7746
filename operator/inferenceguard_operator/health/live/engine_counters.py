"""What an engine's own metrics say of NaN logits and of speculative decoding, where it exports them."""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Mapping

from inferenceguard_filters.contract.traits import Trait

_FINISHED = ("vllm:request_success_total", "sglang:num_requests_total")
_CORRUPTED = "vllm:corrupted_requests_total"
_DRAFTED = "vllm:spec_decode_num_draft_tokens_total"
_ACCEPTED = "vllm:spec_decode_num_accepted_tokens_total"
_ACCEPTANCE = "sglang:spec_accept_rate"
"""A gauge, for the latest batches. The others are counters."""
_NAMES = "|".join((*_FINISHED, _CORRUPTED, _DRAFTED, _ACCEPTED, _ACCEPTANCE))
_SAMPLE = re.compile(rf"\n({_NAMES})(?:\{{.*\}})? +(\S+)".encode())
_LARGEST = 1e18

Reading = Mapping[str, float]


def read(page: bytes) -> Reading:
    """Counters are added up over their labels. A value that is no count is left out."""
    samples = defaultdict(list)
    for name, text in _SAMPLE.findall(b"\n" + page):
        with contextlib.suppress(ValueError):
            if 0 <= (value := float(text)) < _LARGEST:
                samples[name.decode()].append(value)
    return {name: max(values) if name == _ACCEPTANCE else math.fsum(values) for name, values in samples.items()}


def traits_between(before: Reading, after: Reading) -> dict[Trait, float]:
    """In requests, because the tokens of one request are not independent. Nothing if the engine has restarted."""
    grown = {name: after[name] - before[name] for name in after.keys() & before.keys() - {_ACCEPTANCE}}
    finished = sum(grown.get(name, 0) for name in _FINISHED)
    if not finished or min(grown.values()) < 0:
        return {}
    traits: dict[Trait, float] = {}
    if _CORRUPTED in grown:
        traits |= {Trait.ENGINE_FINISHED: finished, Trait.NAN_LOGITS: grown[_CORRUPTED]}
    # SGLang shows zero when it does not speculate.
    is_counted = _ACCEPTED in grown and grown.get(_DRAFTED)
    acceptance = grown[_ACCEPTED] / grown[_DRAFTED] if is_counted else after.get(_ACCEPTANCE) or None
    if acceptance is not None:
        traits |= {Trait.DRAFTED: finished, Trait.DRAFT_ACCEPTED: finished * min(1, acceptance)}
    return traits
