"""Tells when a guard can reach or understand none of its engines, which is more than their being slow to start."""

from inferenceguard_operator.health.evidence.canaries import CanaryEvidence, Streaks
from inferenceguard_operator.health.results import UNREACHABLE, Verdict
from inferenceguard_operator.health.roster import Member, Roster

_LONGEST_START_SECONDS = 1800
"""For a Pod that has no probe, and so is Ready while its engine still loads."""


def why_unreachable(roster: Roster, canaries: CanaryEvidence) -> str | None:
    admitted = [member for member in roster.serving if not member.waits]
    causes = (_cause(member, roster, canaries) for member in admitted)
    if (first := next(causes, None)) and all(causes):
        return f"No replica can be reached and understood. {admitted[0].group.title} is Ready, but {first}."
    return None


def _cause(member: Member, roster: Roster, canaries: CanaryEvidence) -> str | None:
    """Discovery has the cause. The canaries must bear it out, since an engine may work and yet list no model."""
    if not (member.group.offer and (trouble := member.group.offer.trouble)):
        return None
    streaks = [member.file(Streaks)[canary.key] for canary in canaries.in_use]
    results = [streak.last for streak in streaks]
    if not all(one and (one == UNREACHABLE or one.verdict is Verdict.REFUSED) for one in results):
        return None
    if not streaks and trouble.has_answered:
        return None
    waited = max((streak.misses - 1 for streak in streaks), default=0) * roster.interval
    return None if trouble.may_be_starting and waited < _LONGEST_START_SECONDS else trouble.message
