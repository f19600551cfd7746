"""Compares our counts with the engine's, and decides which requests are counted only for that."""

from collections import deque

MIN_LOST_TOKENS = 256
"""An engine that read fewer tokens than were sent, by less than this, is not taken to have cut the prompt."""
_MIN_ANSWERS = 20
_MAX_ANSWERS = 40
_SAMPLE_EVERY = 32
_BURST = 8
_MAX_TRUNCATED_SHARE = 0.75


class Drift:
    def __init__(self) -> None:
        self.drifting = False
        self._recent: deque[int] = deque(maxlen=_MAX_ANSWERS)
        self._owed = _MAX_ANSWERS
        self._skipped = 0

    def wants_sample(self) -> bool:
        """Every request at first, and after an answer that speaks against the verdict. Otherwise a few."""
        self._skipped += 1
        if not self._owed and self._skipped < _SAMPLE_EVERY:
            return False
        self._owed, self._skipped = max(self._owed - 1, 0), 0
        return True

    def note(self, ours: int, theirs: int) -> None:
        difference = theirs - ours
        if difference <= -MIN_LOST_TOKENS and theirs <= ours * _MAX_TRUNCATED_SHARE:
            return  # An engine that cuts prompts short must not talk us out of noticing it.
        self._recent.append(difference)
        self.drifting = len(self._recent) >= _MIN_ANSWERS and 2 * self._off > len(self._recent)
        if bool(difference) != self.drifting:
            self._owed = max(self._owed, _BURST)

    def describe(self) -> str:
        usual = sorted(self._recent, key=abs)[len(self._recent) // 2]
        return (
            f"The engine's count differed from ours in most recent answers, typically by {usual:+} tokens, so ours "
            "is not trusted. Check that model.tokenizer and model.chatTemplate are the ones that the engine uses."
        )

    @property
    def _off(self) -> int:
        return len(self._recent) - self._recent.count(0)
