"""A pool's health, worded for `status`. It changes only when a finding does, so it costs few writes."""

from collections.abc import Iterator
from enum import StrEnum

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.health.pool import Pool
from inferenceguard_operator.health.records import Reason, Record
from inferenceguard_operator.health.samples import Missing
from inferenceguard_operator.health.view import View
from inferenceguard_operator.spec.health import HealthAction
from inferenceguard_operator.workloads.pods import Gate, GateReason

_MAX_NAMED_GROUPS = 5
_SILENT = "It shows no sign of work, but may be writing a long answer that is not streamed. It keeps its open requests."


class State(StrEnum):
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
    gates = {record.group.uid: _gate_of(pool, record) for record in pool.serving if record.group.gated}
    return View(pool.replicas, pool.policy, condition(pool), rows(pool), saved, gates)


def rows(pool: Pool) -> list[Json]:
    found = []
    for record in pool.records.values():
        state, reason, message = _state_of(pool, record)
        group = record.group
        found.append(
            {
                "group": group.name,
                "nodes": list(group.nodes),
                "state": state.value,
                "reason": reason,
                "message": message,
            }
        )
    return found


def condition(pool: Pool) -> Json:
    """`Healthy`, without the times and the generation."""
    status, reason, message = _overall(pool)
    return {"type": "Healthy", "status": status, "reason": reason, "message": " ".join([message, *_notes(pool)])}


def _gate_of(pool: Pool, record: Record) -> Gate:
    if record.waits and not record.group.is_whole:
        return Gate.of(GateReason.AWAITING_WORKERS, "The gate closes again once the rest of its group exists.")
    if record.waits:
        return Gate.of(GateReason.HELD if record.is_held else GateReason.VERIFYING, record.hold)
    if record.group.uid in pool.out:
        return Gate.of(GateReason.QUARANTINED, _state_of(pool, record)[2])
    return Gate.of(GateReason.ADMITTED, "See its guard's status.replicas.")


def _state_of(pool: Pool, record: Record) -> tuple[State, str, str]:
    group, conviction, out = record.group, record.history.conviction, _is_out(pool, record)
    if not group.addresses:
        return State.NOT_READY, "NotReady", "No pod that serves is ready."
    if record.is_held:
        return State.HELD, Reason.HELD.value, record.hold
    if record.waits:
        return State.UNVERIFIED, GateReason.VERIFYING.value, record.hold
    if group.quarantine_by_hand and out:
        return State.QUARANTINED, "Annotated", "Its annotation keeps it out of rotation."
    if conviction and out:
        return State.QUARANTINED, conviction.reason.value, conviction.evidence
    if conviction:
        return State.FAILING, conviction.reason.value, f"{conviction.evidence} {_why_still_in(pool, record)}"
    if group.quarantine_by_hand:
        return State.FAILING, "Annotated", f"Its annotation asks for quarantine. {_why_still_in(pool, record)}"
    if names := _failed_by_all(pool):
        return State.FAILING, Reason.ALL_REPLICAS_FAIL.value, f"Like every replica, it fails the canary {names}."
    if oddity := record.sampling.oddity:
        return State.FAILING, Reason.DISAGREES.value, oddity.evidence
    if group.uid in pool.silent:
        return State.UNVERIFIED, "Silent", _SILENT
    if record.usage.slowness:
        return (
            State.HEALTHY if record.history.has_passed else State.UNVERIFIED,
            Reason.SLOW.value,
            record.usage.slowness,
        )
    if record.history.has_passed:
        return State.HEALTHY, "CanariesPassed", ""
    return State.UNVERIFIED, "NoCanaryPassed", "It has yet to pass a canary."


def _is_out(pool: Pool, record: Record) -> bool:
    return record.group.uid in pool.out and (bool(record.group.gated) or not pool.attached)


def _why_still_in(pool: Pool, record: Record) -> str:
    if record.group.uid in pool.out:
        return "It stays in rotation on your gateway, which cannot quarantine. The guard's own Service leaves it out."
    by_hand = record.group.quarantine_by_hand
    if not pool.enforce:
        cause = "the mode is Observe"
    elif by_hand is False:
        cause = "its annotation says so"
    elif pool.health.action is HealthAction.REPORT and not by_hand:
        cause = "health.action is Report"
    elif not any(one.reachable for one in pool.serving if one is not record and pool.is_in_rotation(one)):
        cause = "it is the last"
    else:
        cause = "health.maxQuarantined is reached"
    return f"It stays in rotation because {cause}."


def _overall(pool: Pool) -> tuple[str, str, str]:
    if not pool.serving:
        return "False", "NoReplicas", "No replica is ready."
    if names := _failed_by_all(pool):
        return "False", Reason.ALL_REPLICAS_FAIL.value, f"Every replica fails the canary {names}."
    if held := [record for record in pool.serving if record.is_held]:
        named = " ".join(f"{one.group.title}: {one.hold}" for one in held[:_MAX_NAMED_GROUPS])
        return "False", "ReplicasHeld", f"Held groups: {len(held)} of {len(pool.serving)}. {named}"
    bad = [one for one in pool.serving if one.history.conviction or one.sampling.oddity or one.group.uid in pool.out]
    if bad:
        named = " ".join(f"{one.group.title}: {_state_of(pool, one)[2]}" for one in bad[:_MAX_NAMED_GROUPS])
        reason = "ReplicasQuarantined" if all(_is_out(pool, record) for record in bad) else "ReplicasFailing"
        return "False", reason, f"Bad groups: {len(bad)} of {len(pool.serving)}. {named}"
    if pool.trials.canaries and not any(record.history.has_passed for record in pool.serving):
        if all(_has_only_failed(pool, record) for record in pool.serving):
            return "False", "NoCanaryPassed", "Every replica has been asked every canary, and has only failed."
        return "Unknown", "NoCanaryPassed", "No replica has passed a canary yet."
    return "True", "ReplicasHealthy", "No group is known to be bad."


def _has_only_failed(pool: Pool, record: Record) -> bool:
    tracks = [record.tracks[canary.key] for canary in pool.trials.canaries]
    return all(track.last for track in tracks) and any(track.failures for track in tracks)


def _failed_by_all(pool: Pool) -> str:
    return ", ".join(canary.name for canary in pool.trials.canaries if canary.key in pool.trials.all_fail)


def _notes(pool: Pool) -> list[str]:
    notes, unproven = [], []
    for canary in pool.trials.canaries:
        results = (record.tracks[canary.key].last for record in pool.serving)
        if canary.key not in pool.trials.proven and canary.key not in pool.trials.all_fail:
            unproven += [f"{canary.name} ({last.reason})" for last in results if last][:1]
    if unproven:
        notes.append(f"Never passed by this model, so held against nobody: {', '.join(unproven)}.")
    if slow := [record.group.title for record in pool.serving if record.usage.slowness][:_MAX_NAMED_GROUPS]:
        notes.append(f"Several times slower than its peers: {', '.join(slow)}.")
    if pool.health.action is HealthAction.RESTART and not all(record.group.to_delete for record in pool.serving):
        instead = "reported" if pool.attached else "quarantined"
        notes.append(f"A replica that no controller would bring back is {instead}, not restarted.")
    return [*notes, *_agreement_notes(pool)]


def _agreement_notes(pool: Pool) -> Iterator[str]:
    samplings = [record.sampling for record in pool.serving]
    stopped = [one for one in pool.trials.revisions.present if any(t.is_stopped for t in (one.probes or {}).values())]
    if stopped:
        where = f" on the revision {stopped[-1].name}" if stopped[-1].name else ""
        yield f"Agreement is not checked{where}, because {Missing.STOPPED.value}."
    elif samplings and all(one.is_left_out for one in samplings) and (why := samplings[0].missing):
        yield f"Agreement is not checked, because {why.value}."
    elif (sample := next((one.latest for one in samplings if one.latest), None)) and sample.is_blind:
        yield "Agreement shows little, because this model always begins with the same token."
    for revision in pool.trials.revisions.present[-1:]:
        if revision.distance is not None:
            yield f"The revision {revision.name} is {revision.distance} from the one before it."
