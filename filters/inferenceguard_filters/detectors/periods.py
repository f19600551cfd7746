"""Finding the unit that a text repeats."""


def unit_of(text: str, max_chars: int) -> str | None:
    """The shortest unit that makes up all of `text`, at least twice over. The last copy may be cut short."""
    limit = min(max_chars, len(text) // 2)
    if not limit:
        return None
    # Any period up to the limit shifts the text onto itself, and the first such shift is the shortest.
    period = text.find(text[: len(text) - limit], 1)
    return text[:period] if period > 0 and text[period:] == text[:-period] else None
