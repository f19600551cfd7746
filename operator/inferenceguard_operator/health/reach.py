"""Tells when a guard can reach or understand none of its engines, which is more than their being slow to start."""

from inferenceguard_operator.health.evidence.canaries import CanaryEvidence, Streaks
from inferenceguard_operator.health.results import TIMED_OUT, UNREACHABLE, Result, Verdict
from inferenceguard_operator.health.roster import Member, Roster

_UNREADABLE = Result(Verdict.INCONCLUSIVE, "an answer that we cannot read")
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
    if trouble.has_answered:
        is_borne_out = bool(results) and all(map(_is_of_no_use, results))
    else:
        is_borne_out = not member.reachable or TIMED_OUT in results or all(map(_is_of_no_use, results))
    if not is_borne_out:
        return None
    waited = max((streak.misses - 1 for streak in streaks), default=0) * roster.interval
    return None if trouble.may_be_starting and waited < _LONGEST_START_SECONDS else trouble.message


def _is_of_no_use(result: Result | None) -> bool:
    return result is not None and (result.verdict is Verdict.REFUSED or result in (UNREACHABLE, _UNREADABLE))
