"""What outlives the operator, in a guard's status. Times are seconds since the epoch."""

from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.stored_traffic import LiveRecord

MAX_INCIDENTS = 10


class _Stored(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="ignore", allow_inf_nan=False)


class Conviction(_Stored):
    reason: Reason
    evidence: str
    since: float
    held_until: float
    canary: str | None = None


class Loss(_Stored):
    """A group has lost one of its Pods."""

    message: str
    is_fatal: bool
    """The engine there is known to have stopped."""


class History(_Stored):
    uid: str
    conviction: Conviction | None = None
    strikes: int = 0
    recovered_at: float = 0
    restarted_at: float | None = None
    has_passed: list[str] = []
    """The keys of canaries."""


class FirstTry(_Stored):
    """What is known of one risky kind of probe on one revision."""

    group: str | None = None
    """The UID of the group on which it is being tried."""
    is_safe: bool = False
    is_stopped: bool = False


class Contract(_Stored):
    """What callers can rely on."""

    names: list[str] = []
    """The model names that a Pod has before it is Ready."""
    late: list[str] = []
    """Those that every Pod gets afterwards."""
    adapters: list[str] = []
    """Which of all these are adapters."""
    window: int | None = None
    longest_prompt: int | None = None
    apis: list[str] = []


class Revision(_Stored):
    name: str
    workload: str = ""
    expected: list[str] = []
    """The keys of the built-in canaries that count against its groups."""
    is_accepted: bool = False
    has_served: bool = False
    distance: float | None = None
    """Of its token probabilities, from those of the revision that it replaced."""
    probes: dict[str, FirstTry] | None = None
    """By kind."""
    serves: Contract | None = None
    owes: Contract | None = None
    """What the last revision served, until this one has shown all of it."""
    is_breach_told: bool | None = None
    live: LiveRecord | None = None


class _AboutGroup(_Stored):
    uid: str
    pod: str
    nodes: list[str] = []
    revision: str = ""
    at: float


class Incident(_AboutGroup):
    """A conviction or a hold."""

    reason: str
    message: str = ""


class Blame(_AboutGroup):
    """What a conviction says of the group's nodes."""

    excused: list[str] = []
    """Those of them on which a sound group was serving."""
    witness: str | None = None
    """The UID of a sound group of the same revision, on other nodes."""


class Scorers(_Stored):
    """What only the leader hears, and every operator replica must tell the processors about spot checks."""

    processors: int = Field(default=1, ge=1)
    """How many share the guard's tokens."""
    suspects: list[str] = []
    """UIDs."""
    watched: list[str] = []
    """The UIDs of the groups that have yet to show that they survived scoring."""


class Saved(_Stored):
    groups: list[History] = []
    quarantined: list[str] = []
    """UIDs. Where more are convicted than may be out, every operator replica must choose the same ones."""
    silent: list[str] | None = None
    """The UIDs of the groups that get no new requests until they show a sign of work."""
    losses: dict[str, Loss] | None = None
    """By the group's UID."""
    has_lost_replica: bool | None = None
    proven: list[str] = []
    """The keys of the canaries that some replica has passed."""
    all_fail: list[str] = []
    restarts: list[float] = []
    revisions: list[Revision] = []
    acceptances: list[str] = []
    fails_with_tools: bool | None = None
    """Every replica fails with tools, and one has done so on several questions that it answers without them."""
    bad_adapters: dict[str, list[str]] | None = None
    """The UIDs of the groups on which each adapter fails, by its name."""
    ranks: dict[str, int] | None = None
    """How many a Pod's metrics show, where its flags do not."""
    incidents: list[Incident] | None = None
    blames: list[Blame] | None = None
    scorers: Scorers | None = None

    def rekeyed(self, keys: Mapping[str, str]) -> Self:
        """For what the first release stored, whose keys changed with the model. Those of other models are dropped."""

        def kept(old: list[str]) -> list[str]:
            return [keys[key] for key in old if key in keys]

        groups = [one.model_copy(update={"has_passed": kept(one.has_passed)}) for one in self.groups]
        return self.model_copy(update={"groups": groups, "proven": kept(self.proven), "all_fail": kept(self.all_fail)})
