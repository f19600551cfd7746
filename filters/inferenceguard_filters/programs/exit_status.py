"""Words for how a program ended."""

import signal

_SIGNALS = {int(number): number.name for number in signal.Signals}


def describe_exit(status: int) -> str:
    """Python gives death by a signal as minus its number. A container's status is 128 plus its number."""
    name = _SIGNALS.get(-status) or _SIGNALS.get(status - 128)
    return f"signal {name}" if name else f"status {status}"
