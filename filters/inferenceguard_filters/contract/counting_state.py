from typing import Literal

from inferenceguard_filters.contract.frozen import Frozen


class CountingState(Frozen):
    """How well a processor can count for one guard. It becomes the guard's `Counting` condition."""

    reason: Literal["Loading", "Exact", "Estimated", "NoTokenizer", "TokenizerFailed", "Drifting"]
    message: str = ""
