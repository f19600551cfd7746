"""A pool's health, worded for `status`. It changes only when a finding does, so it costs few writes."""

from collections.abc import Iterator, Sequence
from enum import StrEnum

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.health import rotation
from inferenceguard_operator.health.events import Reason
from inferenceguard_operator.health.evidence.base import MAX_NAMED_GROUPS
from inferenceguard_operator.health.machine import Stage
from inferenceguard_operator.health.pool import Pool
from inferenceguard_operator.health.reach import why_unreachable
from inferenceguard_operator.health.roster import Member
from inferenceguard_operator.health.view import View
from inferenceguard_operator.spec.health import HealthAction
from inferenceguard_operator.workloads.groups import whole_uid
from inferenceguard_operator.workloads.pods import Gate, GateReason

_SILENT = "It shows no sign of work, but may only be busy. It gets no new requests, and keeps those that it has."
_GATES_IN_ORDER = (
    *(GateReason.HELD, GateReason.AWAITING_WORKERS, GateReason.VERIFYING),
    *(GateReason.ADMITTED, GateReason.QUARANTINED),
)


class ReportedState(StrEnum):
    HEALTHY = "Healthy"
    UNVERIFIED = "Unverified"
    """It has yet to pass a canary, or with the readiness gate, all that it must."""
    HELD = "Held"
    """It does not pass what it must to get through the readiness gate."""
    FAILING = "Failing"
    """Found bad, and still in rotation."""
    QUARANTINED = "Quarantined"
    NOT_READY = "NotReady"


def view(pool: Pool) -> View:
    saved = pool.save().model_dump(mode="json", by_alias=True, exclude_none=True)
    gates = {uid: _gate_of_all(pool, ranks) for uid, ranks in pool.ranks_of.items() if ranks[0].group.gated}
    return View(
        pool.replicas,
        pool.policy,
        condition(pool),
        rows(pool),
        saved,
        gates,
        frozenset(map(whole_uid, pool.members)),
        frozenset(map(whole_uid, pool.unlisted)),
        pool.adapters.holders,
        pool.workers,
    )


def rows(pool: Pool) -> list[Json]:
    described = ((member.group, *_describe(pool, member)) for member in pool.members.values())
    return [
        {"group": group.name, "nodes": list(group.nodes), "state": state.value, "reason": str(reason), "message": text}
        for group, state, reason, text in described
    ]


def condition(pool: Pool) -> Json:
    """`Healthy`, without the times and the generation."""
    status, reason, message = _overall(pool)
    return {"type": "Healthy", "status": status, "reason": reason, "message": " ".join([message, *_notes(pool)])}


def _gate_of_all(pool: Pool, ranks: Sequence[Member]) -> Gate:
    """It is closed while any rank waits, and then only while all are out."""
    gates = [_gate_of(pool, member) for member in sorted(ranks, key=lambda one: not one.conviction)]
    return min(gates, key=lambda gate: _GATES_IN_ORDER.index(GateReason(gate.reason)))


def _gate_of(pool: Pool, member: Member) -> Gate:
    group, standing = member.group, member.standing
    # With an unknown size, only an engine that does not listen yet suggests that workers are still to come.
    lacks_workers = not member.reachable if group.is_whole is None else not group.is_whole
    if standing.stage is Stage.VERIFYING and lacks_workers:
        return Gate.of(GateReason.AWAITING_WORKERS, "The gate closes again once the rest of its group exists.")
    if member.waits:
        return Gate.of(GateReason.HELD if member.is_held else GateReason.VERIFYING, standing.objection)
    if member.is_out or (_is_left_out_for_its_loss(pool, member) and not group.may_start_in_order):
        return Gate.of(GateReason.QUARANTINED, _describe(pool, member)[2])
    return Gate.of(GateReason.ADMITTED, "See its guard's status.replicas.")


def _describe(pool: Pool, member: Member) -> tuple[ReportedState, str, str]:
    conviction, loss, by_hand = member.conviction, member.standing.loss, member.group.quarantine_by_hand
    if not member.group.addresses:
        return ReportedState.NOT_READY, "NotReady", "No pod that serves is ready."
    match member.standing.stage:
        case Stage.VERIFYING:
            return ReportedState.UNVERIFIED, GateReason.VERIFYING, member.standing.objection
        case Stage.HELD:
            return ReportedState.HELD, Reason.HELD, member.standing.objection
        case Stage.QUARANTINED | Stage.SET_ASIDE if _is_out(pool, member):
            if conviction and not by_hand:
                return ReportedState.QUARANTINED, conviction.reason, conviction.evidence
            if not by_hand and (bad := next((one for one in pool.whole(member) if one.conviction), None)):
                return ReportedState.QUARANTINED, "GroupQuarantined", f"Its group is out for {bad.group.name}."
            return ReportedState.QUARANTINED, "Annotated", "Its annotation keeps it out of rotation."
        case _ if loss and _is_out(pool, member):
            return ReportedState.QUARANTINED, Reason.POD_LOST, loss.message
        case _ if loss:
            return ReportedState.FAILING, Reason.POD_LOST, f"{loss.message} {_why_still_in(pool, member)}"
        case _ if conviction:
            return ReportedState.FAILING, conviction.reason, f"{conviction.evidence} {_why_still_in(pool, member)}"
        case _ if by_hand:
            return (
                ReportedState.FAILING,
                "Annotated",
                f"Its annotation asks for quarantine. {_why_still_in(pool, member)}",
            )
        case Stage.SILENT:
            return ReportedState.UNVERIFIED, "Silent", _SILENT
    state = ReportedState.HEALTHY if member.has_passed else ReportedState.UNVERIFIED
    if remark := next(filter(None, (source.remark(member) for source in pool.sources)), None):
        return ReportedState.FAILING if remark.is_bad else state, remark.reason, remark.message
    return (
        (state, "CanariesPassed", "")
        if member.has_passed
        else (state, "NoCanaryPassed", "It has yet to pass a canary.")
    )


def _is_out(pool: Pool, member: Member) -> bool:
    group = member.group
    if member.is_out:
        return all(one.is_out for one in pool.whole(member)) if group.gated else not pool.attached
    has_gate_closed = bool(group.gated) and not group.may_start_in_order
    return _is_left_out_for_its_loss(pool, member) and (has_gate_closed or not pool.attached)


def _is_left_out_for_its_loss(pool: Pool, member: Member) -> bool:
    return bool(member.standing.loss) and member not in rotation.taking_requests(pool)


def _why_still_in(pool: Pool, member: Member) -> str:
    if member.is_out and member.group.gated:
        return "Its gate stays open, since its group cannot be spared. The guard's own Service leaves this rank out."
    if member.is_out or _is_left_out_for_its_loss(pool, member):
        return "It stays in rotation on your gateway, which cannot quarantine. The guard's own Service leaves it out."
    by_hand = member.group.quarantine_by_hand
    peers = (one for one in pool.serving if one is not member and one.is_in_rotation)
    if not pool.enforce:
        cause = "the mode is Observe"
    elif by_hand is False:
        cause = "its annotation says so"
    elif pool.health.action is HealthAction.REPORT and not by_hand:
        cause = "health.action is Report"
    elif member.standing.loss or not any(one.reachable for one in peers if not one.standing.loss):
        cause = "it is the last"
    elif member not in rotation.taking_requests(pool):
        return "health.maxQuarantined is reached, but it gets no new requests while it shows no sign of work."
    else:
        cause = "health.maxQuarantined is reached"
    return f"It stays in rotation because {cause}."


def _overall(pool: Pool) -> tuple[str, str, str]:
    if not pool.serving:
        return "False", "NoReplicas", "No replica is ready."
    if why := why_unreachable(pool, pool.canaries):
        return "False", "Unreachable", why
    if names := pool.canaries.names_failed_by_all:
        return "False", Reason.ALL_REPLICAS_FAIL.value, f"Every replica fails the canary {names}."
    if held := [member for member in pool.serving if member.is_held]:
        named = " ".join(f"{one.group.title}: {one.standing.objection}" for one in held[:MAX_NAMED_GROUPS])
        return "False", "ReplicasHeld", f"Held groups: {len(held)} of {len(pool.serving)}. {named}"
    bad = [one for one in pool.serving if _is_bad(pool, one)]
    if bad:
        named = " ".join(f"{one.group.title}: {_describe(pool, one)[2]}" for one in bad[:MAX_NAMED_GROUPS])
        reason = "ReplicasQuarantined" if all(_is_out(pool, member) for member in bad) else "ReplicasFailing"
        return "False", reason, f"Bad groups: {len(bad)} of {len(pool.serving)}. {named}"
    if pool.canaries.in_use and not any(member.has_passed for member in pool.serving):
        if all(pool.canaries.has_only_failed(member) for member in pool.serving):
            return "False", "NoCanaryPassed", "Every replica has been asked every canary, and has only failed."
        return "Unknown", "NoCanaryPassed", "No replica has passed a canary yet."
    return "True", "ReplicasHealthy", "No group is known to be bad."


def _is_bad(pool: Pool, member: Member) -> bool:
    remarks = filter(None, (source.remark(member) for source in pool.sources))
    return bool(member.conviction or member.standing.loss) or member.is_out or any(remark.is_bad for remark in remarks)


def _notes(pool: Pool) -> Iterator[str]:
    for source in pool.sources:
        yield from source.notes()
    if pool.health.action is HealthAction.RESTART and not all(member.group.to_delete for member in pool.serving):
        instead = "reported" if pool.attached else "quarantined"
        yield f"A replica that no controller would bring back is {instead}, not restarted."
