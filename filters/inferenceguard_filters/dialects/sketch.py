"""What is kept of a prompt while its answer runs. This runs on every request, so it reads nothing for meaning."""

from collections.abc import Sequence

from inferenceguard_filters.dialects.facts import Sketch

_QUESTION_CHARS, _INSTRUCTION_CHARS = 1200, 12_000
_PROBES, _PROBE_CHARS, _MIN_PROBE_COPIES = 4, 24, 6
_MAX_PROBED_CHARS = 1 << 14


def sketch(question: str, instructions: str = "", texts: Sequence[str] = ()) -> Sketch:
    """`question` is the last user turn. `texts` are all those that the caller wrote, and that no template drops."""
    return Sketch(
        question=_edges(question, _QUESTION_CHARS),
        instructions=_edges(instructions, _INSTRUCTION_CHARS),
        lines=question.count("\n"),
        chars=len(question),
        repetitive_bytes=len(question.encode(errors="replace")) if _is_repetitive(question) else 0,
        words=sum(text.count(" ") - 2 * text.count("  ") for text in texts),  # A run of spaces counts once at most.
    )


def _is_repetitive(text: str) -> bool:
    text = _edges(text, _MAX_PROBED_CHARS)
    if len(text) < _PROBE_CHARS * _MIN_PROBE_COPIES:
        return False
    starts = (len(text) * step // (_PROBES + 1) for step in range(1, _PROBES + 1))
    return any(text.count(text[start : start + _PROBE_CHARS]) >= _MIN_PROBE_COPIES for start in starts)


def _edges(text: str, chars: int) -> str:
    # Instructions stand before or after a long document, and the cost must not grow with it.
    return text if len(text) <= chars else f"{text[: chars // 2]}\n{text[-chars // 2 :]}"
