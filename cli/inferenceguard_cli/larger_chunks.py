"""What `audit` and `check` say of an engine that a guard cannot ask for several tokens a chunk."""

from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.engines import profile_for


def advice(engine: Engine | None, version: str | None) -> str | None:
    """None if the guard asks by itself, or the engine has no such setting."""
    profile = profile_for(engine, version)
    if profile.batches or not profile.batching_flag:
        return None
    return (
        f"If a busy gateway sheds streams, give {profile.engine} {profile.batching_flag}, and test tool calls with it. "
        "Several tokens a chunk cost far less to judge."
    )
