"""Token budgets per caller."""

import hashlib
import re

from inferenceguard_filters.contract.frozen import Frozen

_DIGEST_CHARS = 32


class QuotaPolicy(Frozen):
    name: str
    header: str
    """In lower case."""
    tokens: int
    per_seconds: float
    overrides: dict[str, int] = {}
    """By `key_digest`, since a key may be an API key."""
    requires_key: bool = False


def key_digest(key: str) -> str:
    """One credential is one key, however its `Bearer` is spelt."""
    scheme, _, rest = key.strip().replace("\t", " ").partition(" ")
    bare = rest.strip() if scheme.lower() == "bearer" and rest else key.strip()
    return hashlib.sha256(bare.encode(errors="replace")).hexdigest()[:_DIGEST_CHARS]


def override_digest(key: str) -> str:
    """A resource may give a secret key by its hash. A request may not, or knowing the hash would be enough."""
    hashed = re.fullmatch("sha256:([0-9a-f]{64})", key.lower())
    return hashed[1][:_DIGEST_CHARS] if hashed else key_digest(key)
