"""Finding the unit that a text repeats."""

from typing import AnyStr


def unit_of(text: AnyStr, max_length: int) -> AnyStr | None:
    """The shortest unit that makes up all of `text`, at least twice over. The last copy may be cut short."""
    limit = min(max_length, len(text) // 2)
    if not limit:
        return None
    # Any period up to the limit shifts the text onto itself, and the first such shift is the shortest.
    period = text.find(text[: len(text) - limit], 1)
    return text[:period] if period > 0 and text[period:] == text[:-period] else None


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
