"""What the control plane has concluded about a guard's replicas, as far as it changes which requests are taken."""

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.frozen import Frozen


class Kin(Frozen):
    """The replicas of one revision that are in rotation, as `IP:port`."""

    replicas: tuple[str, ...] = ()
    scorers: tuple[str, ...] = ()
    """Those of them that may be asked to score an answer."""
    convicted: tuple[str, ...] = ()
    """Those that have been found worse than their peers, and could not be taken out."""


class SpotCheckPolicy(Frozen):
    share: float
    tokens_per_minute: float
    """For each processor."""
    max_prompt_tokens: int
    revisions: tuple[Kin, ...] = ()
    suspects: tuple[str, ...] = ()

    def kin_of(self, replica: str) -> Kin:
        return next((kin for kin in self.revisions if replica in kin.replicas), Kin())


class HealthPolicy(Frozen):
    refuses_all: bool = False
    refuses_tools: bool = False
    all_bad: bool = False
    """Every replica in rotation is known to be bad."""
    hung: tuple[str, ...] = ()
    """`IP:port` of each replica whose waiting requests should be given up."""
    has_lost_replica: bool = False
    """One that has served has lately left rotation. It may hold a stored result that the others lack."""
    spot_checks: SpotCheckPolicy | None = None

    def refusal(self, *, offers_tools: bool) -> Fault | None:
        if self.refuses_all or (self.refuses_tools and offers_tools):
            return Fault(Code.NO_HEALTHY_REPLICA, "Every replica gives wrong answers to requests like this one.", 503)
        return None
