"""A guard's status, derived from the model and from what the data plane has acknowledged, and the Events it merits."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.health.stored import MAX_INCIDENTS
from inferenceguard_operator.model import attached
from inferenceguard_operator.model.claims import JUST_NOW
from inferenceguard_operator.model.delivery import Delivery
from inferenceguard_operator.model.guarded import Guarded, Verdict
from inferenceguard_operator.spec.status import timestamp
from inferenceguard_operator.xds.shared import Tenant

ATTACHMENT = "attachment"
"""Stands for all of a guard's objects on another gateway, among the writes that were refused."""
_MAX_MESSAGE_CHARS = 1000
_UNREACHABLE = "Unreachable"
_TRANSIENT = ("Pending", "Loading", "Reconciling")
_GATE_ONLY = Verdict(
    "True", "GateOnly", "There are no gateway pods, so the guard acts only through the readiness gate."
)
_COUNTING = {
    "Loading": ("Unknown", "The tokenizer is loading."),
    "Estimated": ("True", "Counts are lower bounds."),
    "Exact": ("True", "Prompts are counted exactly."),
}
"""Worst first. Any other reason is worse still."""


class Event(NamedTuple):
    type: str
    reason: str
    message: str
    node: str | None = None
    """One that it accuses."""


def derive(guarded: Guarded, delivery: Delivery, refusals: Mapping[tuple[str, str], str], now: float) -> Json:
    """`refusals` are what the API server said against our writes, by guard and kind."""
    resource, tenant, stamp = guarded.resource, guarded.tenant, timestamp(now)
    rejection = refusals.get((resource.key, ATTACHMENT))
    unreachable = [
        f"The guard's {kind} was refused, so it has no address: {why}"
        for kind in ("Service", "EndpointSlice")
        if (why := refusals.get((resource.key, kind)))
    ]
    verdicts = {
        "Accepted": _accepted(guarded),
        "Programmed": _on_its_gateway(guarded, _programmed(guarded, delivery), rejection),
        "Counting": _counting(guarded, delivery),
        "Healthy": _healthy(guarded),
    }
    if guarded.is_gate_only:
        verdicts["Programmed"] = _GATE_ONLY
        del verdicts["Counting"]
    verdicts["Ready"] = _ready(verdicts)
    status: Json = {
        "observedGeneration": resource.generation,
        "conditions": [_condition(guarded, kind, verdict, stamp) for kind, verdict in verdicts.items()],
        "discovered": guarded.learned.to_status() if guarded.learned else None,
        "ancestors": list(guarded.attachment.ancestors) if guarded.attachment else attached.of_others(resource.status),
        "notes": [clipped(note) for note in (*guarded.notes, *unreachable)],
    }
    if guarded.plan:
        policy = guarded.plan.policy
        ready = len(guarded.probed if guarded.attaches else policy.replicas)
        status |= {"readyReplicas": ready, "contextLength": policy.model.context_length}
        status["attachedRoutes"] = list(policy.routes)
    if guarded.health:
        status |= {"replicas": guarded.health.rows, "health": guarded.health.saved}
        incidents = sorted(guarded.health.of_all_roles("incidents"), key=lambda one: one["at"])[-MAX_INCIDENTS:]
        status["history"] = [_incident(one) for one in reversed(incidents)]
        status["suspectNodes"] = [
            {"node": one.node, "groups": one.groups, "pods": list(one.pods), "time": timestamp(one.at)}
            for one in guarded.suspect_nodes
        ]
    if guarded.service and not unreachable:
        status["address"] = f"http://{guarded.service.name}.{resource.namespace}.svc:{guarded.service.port}"
    if tenant:
        status |= {"gatewayPort": tenant.port, "claims": [_claim(tenant, host, stamp) for host in tenant.claims]}
    return {name: value for name, value in status.items() if value not in (None, [])}


def events(before: Json, after: Json) -> Iterator[Event]:
    """One for each condition whose reason is new, unless that reason is transient. Health makes most of its own."""
    reasons = {condition["type"]: condition["reason"] for condition in before.get("conditions", ())}
    for condition in after["conditions"]:
        kind, reason, message = condition["type"], condition["reason"], condition["message"]
        is_told = kind == "Ready" or (kind == "Healthy" and reason != _UNREACHABLE)
        if is_told or reason == reasons.get(kind) or reason in (*_TRANSIENT, "NotAccepted"):
            continue
        if condition["status"] != "True":
            yield Event("Warning", reason, message)
        elif kind == "Programmed" or reasons.get(kind) not in (None, *_TRANSIENT):
            yield Event("Normal", reason, message)
    if before.get("readyReplicas") and after.get("readyReplicas") == 0:
        yield Event("Warning", "NoReplicas", "No replica is ready, so requests get a 503.")
    for note in after.get("discovered", {}).get("notes", ()):
        if note not in before.get("discovered", {}).get("notes", ()):
            yield Event("Warning", "Discovery", note)
    told = {one["node"]: one["time"] for one in before.get("suspectNodes", ())}
    for one in after.get("suspectNodes", ()):
        if one["time"] > told.get(one["node"], ""):
            message = (
                f"{one['groups']} different groups have gone bad on the node {one['node']}, while their revisions "
                f"worked elsewhere. Check its GPUs and links. Of this guard: {', '.join(one['pods'])}."
            )
            yield Event("Warning", "NodeSuspected", message, one["node"])


def _incident(stored: Json) -> Json:
    return {name: stored[name] for name in ("pod", "nodes", "revision", "reason", "message")} | {
        "time": timestamp(stored["at"])
    }


def _claim(tenant: Tenant, host: str, now: str) -> Json:
    since, late = tenant.seniority[host]
    claim: Json = {"hostname": host, "models": list(tenant.claims[host])}
    return claim | {"since": now if since == JUST_NOW else since} if late else claim


def _ready(verdicts: dict[str, Verdict]) -> Verdict:
    for kind in ("Accepted", "Programmed"):
        if verdicts[kind].status != "True":
            return Verdict("False", f"Not{kind}", verdicts[kind].message)
    if verdicts["Healthy"].reason == _UNREACHABLE:
        return verdicts["Healthy"]
    return Verdict("True", "Ready", "The whole spec is in force.")


def _accepted(guarded: Guarded) -> Verdict:
    if guarded.problems:
        return Verdict("False", guarded.problems[0].reason, " ".join(problem.message for problem in guarded.problems))
    return Verdict("True", "Accepted", "The spec is valid.")


def _programmed(guarded: Guarded, delivery: Delivery) -> Verdict:
    if guarded.plan is None:
        return Verdict("False", "NotAccepted", "See the Accepted condition.")
    if not delivery.connected:
        return Verdict("False", "NoGateway", "No gateway pod is connected to the operator. Run `inferenceguard check`.")
    before = _before(guarded, "Programmed")
    in_force = before is not None and before.status == "True"
    if refusal := delivery.refusal(guarded.resource.key, only_by_name=in_force):
        return Verdict("False", "Refused", f"The data plane refused the configuration: {refusal}")
    if not in_force and not delivery.answered:
        return Verdict("False", "Pending", "Waiting for the gateway's pods to acknowledge it.")
    if not in_force and guarded.probed and guarded.learned is None:
        return Verdict("False", "Pending", "Asking the engine what it serves.")
    if guarded.problems:
        return Verdict("True", "PartiallyProgrammed", "Only part of it is in force. See the Accepted condition.")
    return Verdict("True", "Programmed", "Envoy and the processors have acknowledged it.")


def _on_its_gateway(guarded: Guarded, ours: Verdict, rejection: str | None) -> Verdict:
    """`ours` is about the bundled gateway's pods, which hold the processors."""
    if not guarded.attaches:
        return ours
    if guarded.attachment is None:
        return attached.NOTHING_ATTACHED
    theirs = Verdict("False", "Rejected", rejection) if rejection else guarded.attachment.programmed
    if theirs.reason in ("NotAccepted", "Rejected", "CannotList"):
        return theirs
    return ours if ours.status != "True" or (theirs.status == "True" and guarded.problems) else theirs


def _counting(guarded: Guarded, delivery: Delivery) -> Verdict:
    if guarded.plan is None:
        return Verdict("False", "NotAccepted", "See the Accepted condition.")
    states = [found[guarded.resource.key] for found in delivery.counting if guarded.resource.key in found]
    if not states or (guarded.learned is None and guarded.plan.policy.model.tokenizer is None):
        return _before(guarded, "Counting") or Verdict("Unknown", "Pending", "Waiting for the engine or a processor.")
    worst = min(states, key=lambda state: list(_COUNTING).index(state.reason) if state.reason in _COUNTING else -1)
    status, message = _COUNTING.get(worst.reason, ("False", "Prompts are not counted."))
    return Verdict(status, worst.reason, worst.message or message)


def _healthy(guarded: Guarded) -> Verdict:
    if guarded.health is None:
        return Verdict("False", "NotAccepted", "See the Accepted condition.")
    if guarded.probed and guarded.learned is None:
        return Verdict("Unknown", "Pending", "Asking the engine what it serves.")
    return Verdict(*(guarded.health.condition[field] for field in Verdict._fields))


def _stored(guarded: Guarded, kind: str) -> Json:
    return next((one for one in guarded.resource.status.get("conditions", ()) if one["type"] == kind), {})


def _before(guarded: Guarded, kind: str) -> Verdict | None:
    """What status says now, if it is about this generation."""
    stored = _stored(guarded, kind)
    if stored.get("observedGeneration") != guarded.resource.generation:
        return None
    return Verdict(stored["status"], stored["reason"], stored["message"])


def _condition(guarded: Guarded, kind: str, verdict: Verdict, now: str) -> Json:
    stored = _stored(guarded, kind)
    return {
        "type": kind,
        "status": verdict.status,
        "reason": verdict.reason,
        "message": clipped(verdict.message),
        "observedGeneration": guarded.resource.generation,
        "lastTransitionTime": stored["lastTransitionTime"] if stored.get("status") == verdict.status else now,
    }


def clipped(message: str) -> str:
    return message if len(message) <= _MAX_MESSAGE_CHARS else message[: _MAX_MESSAGE_CHARS - 1] + "…"
