"""What is counted of live requests, to compare replicas and revisions. No trait holds any of their text."""

import zlib
from enum import StrEnum

_TENANT_BUCKETS = 1 << 20


class Trait(StrEnum):
    """The same word in a report, in status and in a metric's label."""

    ASKED = "asked"
    TURNED_AWAY = "turned_away"
    """The replica was full, or did not take the request. That says nothing of its answers."""
    FAULT = "fault"
    TOOLS_OFFERED = "tools_offered"
    TOOL_CALL = "tool_call"
    NO_TOOL_CALL = "no_tool_call"
    SCHEMA_SLIP = "schema_slip"
    AT_LIMIT = "at_limit"
    SHORT = "short"
    LONG = "long"
    STRAY_SCRIPT = "stray_script"
    CHECKED = "checked"
    """A spot check scored its answer."""
    UNLIKELY = "unlikely"
    """That check found that a sound replica would hardly have written it."""

    # From the engine's own counters, in requests.
    ENGINE_FINISHED = "engine_finished"
    NAN_LOGITS = "nan_logits"
    DRAFTED = "drafted"
    DRAFT_ACCEPTED = "draft_accepted"


def bucket_of(tenant: str) -> int:
    """Tenants are told apart only by this, which is too short to give a key away."""
    return zlib.crc32(tenant.encode(errors="replace")) % _TENANT_BUCKETS
