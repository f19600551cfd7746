"""The `--quota-store` flag, which `run` and `processor` share."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from inferenceguard_filters.programs.problems import UserError
from inferenceguard_filters.programs.setting_names import setting

if TYPE_CHECKING:
    from inferenceguard_filters.quotas.store import Store

URL_VARIABLE = "INFERENCEGUARD_QUOTA_STORE"
PASSWORD_VARIABLE = "INFERENCEGUARD_QUOTA_STORE_PASSWORD"
TIMEOUT_VARIABLE = "INFERENCEGUARD_QUOTA_STORE_TIMEOUT_MS"
PARENT = "parent:"
"""With a socket's path after it, this tells a worker that its parent keeps the counters."""
_LONGEST_TIMEOUT_MS = 5000


def add_flag(parser: argparse.ArgumentParser) -> None:
    text = (
        f"Valkey or Redis for quotas, as redis://HOST:PORT, with any password in {PASSWORD_VARIABLE}; default: memory"
    )
    parser.add_argument("--quota-store", default=os.environ.get(URL_VARIABLE), metavar="URL", help=text)


def hand_down(url: str | None) -> None:
    """Refuses a bad URL before any worker starts. They get it in their environment, which no process list shows."""
    if url:
        open_store(url)
    os.environ[URL_VARIABLE] = url or ""


def open_store(url: str | None) -> "Store":
    """It connects later, so a store that is down stops nothing from starting."""
    if not url:
        from inferenceguard_filters.quotas.memory import MemoryStore

        return MemoryStore()
    if url.startswith(PARENT):
        from inferenceguard_filters.quotas.parent import ParentStore

        return ParentStore(Path(url.removeprefix(PARENT)))
    from inferenceguard_filters.quotas.valkey import ValkeyStore

    password, timeout_seconds = os.environ.get(PASSWORD_VARIABLE) or None, _timeout_seconds()
    try:
        full_url = url.replace("valkey", "redis", 1) if url.startswith(("valkey://", "valkeys://")) else url
        return ValkeyStore(full_url if "://" in url else f"redis://{url}", password, timeout_seconds=timeout_seconds)
    except ValueError:
        wanted = "an address such as redis://valkey:6379, or rediss:// for TLS"
        raise UserError(f"Set {setting('--quota-store')} to {wanted}.") from None


def _timeout_seconds() -> float:
    from inferenceguard_filters.quotas.store import TIMEOUT_SECONDS

    if not (text := os.environ.get(TIMEOUT_VARIABLE)):
        return TIMEOUT_SECONDS
    if not (text.isdecimal() and len(text) < 10 and 0 < int(text) <= _LONGEST_TIMEOUT_MS):
        raise UserError(f"{setting(TIMEOUT_VARIABLE)} must be a whole number from 1 to {_LONGEST_TIMEOUT_MS}.")
    return int(text) / 1000
