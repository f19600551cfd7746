"""What live traffic has shown of one revision. It outlives the operator, in a guard's status."""

from pydantic import BaseModel, ConfigDict


class LiveRecord(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)

    since: float
    """When it first took a request."""
    counts: dict[str, dict[int, int]] = {}
    """Conversations, by trait and by a number that stands for the tenant: the baseline of the next revision."""
    worse: str | None = None
    """The evidence, once it has had more faults than the last revision."""
    changed: dict[str, str] = {}
    """The evidence of each change in behaviour, by trait."""
