"""Finding the unit that a text repeats."""

from typing import AnyStr

_PROBE_BYTES = 96
_MAX_GUESSES = 8
_PREFIXES, _MAX_PREFIXES, _MAX_GROWTH_CHARS = 6, 24, 128
_PREFIX_CHARS = 4000


def unit_of(text: AnyStr, max_length: int) -> AnyStr | None:
    """The shortest unit that makes up all of `text`, at least twice over. The last copy may be cut short."""
    limit = min(max_length, len(text) // 2)
    if not limit:
        return None
    # Any period up to the limit shifts the text onto itself, and the first such shift is the shortest.
    period = text.find(text[: len(text) - limit], 1)
    return text[:period] if period > 0 and text[period:] == text[:-period] else None


def closing_run(text: bytes) -> tuple[int, int] | None:
    """The period and the length of the longest run of three or more copies that ends the text."""
    if len(text) < _PROBE_BYTES:
        return None
    probe, end, best = text[-_PROBE_BYTES:], len(text) - 1, None
    for _ in range(_MAX_GUESSES):  # The probe may also occur within the unit.
        if (start := text.rfind(probe, 0, end)) < 0:
            break
        period, end = len(text) - len(probe) - start, start + len(probe) - 1
        if best and period % best[0] == 0 and period + len(probe) <= best[1]:
            end = len(text) - best[1] + len(probe) - 1  # It is the same run, so the search goes on before it.
        elif text.endswith(text[-period:] * 3):
            size = _run_length(text, period)
            best = best if best and best[1] >= size else (period, size)
    return best


def _run_length(text: bytes, period: int) -> int:
    low, high = period, len(text)
    while low < high:
        size = (low + high + 1) // 2
        low, high = (size, high) if text.endswith(text[-size:-period]) else (low, size - 1)
    return low


def is_made_of_prefixes(text: str) -> bool:
    """Whether it opens as "TheThe tideThe tide is" does. A pyramid of words has something between its rows."""
    text, start = text.lstrip()[:_PREFIX_CHARS], -1
    # The first few are too short to tell apart, so each place where one could start is tried.
    while text and (start := text.find(text[0], start + 1, _MAX_GROWTH_CHARS // 2)) >= 0:
        if text.count(text[start : start + _PREFIXES]) >= _PREFIXES and _grows(text, start):
            return True
    return False


def _grows(text: str, start: int) -> bool:
    size, growths = _PREFIXES, 0
    for _ in range(_MAX_PREFIXES):
        if (end := _end_of_prefix(text, start, size)) is None:
            break
        growths, start, size = growths + (end - start > size), end, end - start
    return growths >= _PREFIXES and len(set(filter(str.isalpha, text[start : start + size]))) >= _PREFIXES


def _end_of_prefix(text: str, start: int, at_least: int) -> int | None:
    """The end of the shortest passage from `start` that has `at_least` characters, and comes again at once."""
    opening = text[start : start + at_least]
    end, last = start + len(opening) - 1, start + 2 * len(opening) + _MAX_GROWTH_CHARS
    while opening and (end := text.find(opening, end + 1, last)) >= 0:
        if text.startswith(text[start:end], end):
            return end
    return None


def rotations(unit: str) -> list[str]:
    """A window on a loop may open anywhere in its unit."""
    return [unit[start:] + unit[:start] for start in range(len(unit))]


def is_mask(unit: str) -> bool:
    """DNA and protein files write N and X for what is unknown, thousands of times in a row."""
    return set(unit) - {"\n"} in ({"N"}, {"X"})


def is_tandem_repeat(unit: str) -> bool:
    """Genomes hold long runs of a few bases, such as CAG."""
    return len(set(unit)) > 1 and not unit.strip("ACGTU")


def is_drawing(unit: str) -> bool:
    """Several lines with no letter in them, as in text art or a grid."""
    return sum(bool(line.strip()) for line in unit.splitlines()) > 1 and not any(map(str.isalpha, unit))
