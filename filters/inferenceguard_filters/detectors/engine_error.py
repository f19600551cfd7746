"""An error inside a 200."""

import re

from inferenceguard_filters.contract.errors import Code, Fault, overflow_wording
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors.base import Detector
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.facts import Facts

_MAX_QUOTED_CHARS = 1000
# Naming a limit is not enough: advice on running out of memory does that too.
_OVERFLOW = re.compile(
    r"maximum context length|prompt is too long|context.length.exceeded|`inputs` (?:tokens \+|must have less than)"
    r"|(?:exceed|longer than|greater than|larger than|too long for)[^.]{0,40}"
    r"(?:context (?:length|size|window|limit)|max_model_len|max_seq_len|maximum (?:model|allowed) length)",
    re.IGNORECASE,
)
_LIMIT = re.compile(
    r"(?:context (?:length|size|window)|(?:allowed|model) length|max_model_len|<=|less than)\D{0,8}(\d{1,9})"
)

FAILURE_STATUSES = (429, 500, 502, 503)
"""An engine that answers with one of these is broken or full, and another replica may not be."""


def failure(status: int) -> Fault:
    return Fault(Code.ENGINE_ERROR, f"The model server answered {status}.", status, blames_replica=True)


def during(answer: Answer, facts: Facts) -> Fault | None:
    if answer.error is None:
        return None
    said = answer.error.message[:_MAX_QUOTED_CHARS]
    if _OVERFLOW.search(said):
        limit = _LIMIT.search(said)
        wording = overflow_wording(limit[1] if limit else "an unstated number of")
        return Fault(Code.CONTEXT_LENGTH_EXCEEDED, wording, status=400, engine_said=said)
    status = answer.error.status if answer.error.status and 400 <= answer.error.status <= 599 else 502
    # DJL says 424 when its own worker failed.
    blames_replica = status >= 500 or status == 424
    return Fault(Code.ENGINE_ERROR, "The engine reported an error inside a 200 response.", status, blames_replica, said)


DETECTOR = Detector(Code.ENGINE_ERROR, Action.ENFORCE, during=during)
