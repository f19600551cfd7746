"""Compares our counts with the engine's, and decides which requests are counted only for that."""

from collections import deque

from inferenceguard_filters.detectors.prompt_truncated import looks_cut

_MIN_ANSWERS = 20
_MAX_ANSWERS = 40
_SAMPLE_EVERY = 32
_BURST = 8


class Drift:
    def __init__(self) -> None:
        self.drifting = False
        self._recent: deque[int] = deque(maxlen=_MAX_ANSWERS)
        self._samples_due = _MAX_ANSWERS
        self._skipped = 0

    def wants_sample(self) -> bool:
        """True for the first requests, for a few after an answer that disagrees with `drifting`, and now and then."""
        self._skipped += 1
        if not self._samples_due and self._skipped < _SAMPLE_EVERY:
            return False
        self._samples_due, self._skipped = max(self._samples_due - 1, 0), 0
        return True

    def note(self, ours: int, theirs: int) -> None:
        if looks_cut(ours, theirs):
            return  # If this counted as drift, we would stop trusting the very counts that show the truncation.
        difference = theirs - ours
        self._recent.append(difference)
        self.drifting = len(self._recent) >= _MIN_ANSWERS and 2 * self._mismatches > len(self._recent)
        if bool(difference) != self.drifting:
            self._samples_due = max(self._samples_due, _BURST)

    def describe(self) -> str:
        usual = sorted(self._recent, key=abs)[len(self._recent) // 2]
        return (
            f"The engine's count differed from ours in most recent answers, typically by {usual:+} tokens, so ours "
            "is not trusted. Check that model.tokenizer and model.chatTemplate are the ones that the engine uses."
        )

    @property
    def _mismatches(self) -> int:
        return len(self._recent) - self._recent.count(0)
