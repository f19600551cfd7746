"""The `--quota-store` flag, which `run` and `processor` share."""

import argparse
import os
from typing import TYPE_CHECKING

from inferenceguard_operator.problems import UserError

if TYPE_CHECKING:
    from inferenceguard_filters.quotas.store import Store

URL_VARIABLE = "INFERENCEGUARD_QUOTA_STORE"
PASSWORD_VARIABLE = "INFERENCEGUARD_QUOTA_STORE_PASSWORD"


def add_flag(parser: argparse.ArgumentParser) -> None:
    text = (
        f"Valkey or Redis for quotas, as redis://HOST:PORT, with any password in {PASSWORD_VARIABLE}; default: memory"
    )
    parser.add_argument("--quota-store", default=os.environ.get(URL_VARIABLE), metavar="URL", help=text)


def open_store(url: str | None) -> "Store":
    """It connects on first use, so a store that is down stops nothing from starting."""
    if not url:
        from inferenceguard_filters.quotas.memory import MemoryStore

        return MemoryStore()
    from inferenceguard_filters.quotas.valkey import ValkeyStore

    try:
        full_url = url.replace("valkey", "redis", 1) if url.startswith(("valkey://", "valkeys://")) else url
        return ValkeyStore(full_url if "://" in url else f"redis://{url}", os.environ.get(PASSWORD_VARIABLE) or None)
    except ValueError:
        raise UserError("--quota-store is not an address such as redis://valkey:6379, or rediss:// for TLS.") from None
