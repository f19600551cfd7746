"""Token budgets per caller."""

import hashlib
import re
from collections.abc import Mapping

from inferenceguard_filters.contract.frozen import Frozen

_DIGEST_CHARS = 32
_SHOWN_DIGEST_CHARS = 12
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_.@/]{0,62}")
NO_TEAM = "(none)"


class QuotaPolicy(Frozen):
    name: str
    header: str
    """In lower case."""
    tokens: int
    per_seconds: float
    overrides: dict[str, int] = {}
    """By `key_digest`, since a key may be an API key."""
    requires_key: bool = False
    key_is_secret: bool = True

    def team(self, headers: Mapping[str, str]) -> str:
        """What logs and labels call the caller. It is the key itself only if that is a plain name, and no secret."""
        if not (key := headers.get(self.header, "").strip()):
            return NO_TEAM
        is_shown = not self.key_is_secret and _PLAIN_NAME.fullmatch(key)
        return key if is_shown else shown_digest(key)


def shown_digest(key: str) -> str:
    return f"sha256:{key_digest(key)[:_SHOWN_DIGEST_CHARS]}"


def key_digest(key: str) -> str:
    """One credential is one key, however its `Bearer` is spelt."""
    scheme, _, rest = key.strip().replace("\t", " ").partition(" ")
    bare = rest.strip() if scheme.lower() == "bearer" and rest else key.strip()
    return hashlib.sha256(bare.encode(errors="replace")).hexdigest()[:_DIGEST_CHARS]


def override_digest(key: str) -> str:
    """A resource may give a secret key by its hash. A request may not, or knowing the hash would be enough."""
    hashed = re.fullmatch("sha256:([0-9a-f]{64})", key.lower())
    return hashed[1][:_DIGEST_CHARS] if hashed else key_digest(key)
