"""How a guard's attachment to another gateway is worded in its status."""

from collections.abc import Iterable, Iterator, Sequence

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.attach import Attachment, ProcessorService
from inferenceguard_operator.attach.changes import Put
from inferenceguard_operator.attach.cluster import title
from inferenceguard_operator.attach.status import CONTROLLER_NAME
from inferenceguard_operator.model.guarded import AttachmentStatus, Problem, Verdict
from inferenceguard_operator.model.objects import DETACHED_ANNOTATION, Objects
from inferenceguard_operator.settings import ATTACHED_PORT, Settings

OFF = Problem(
    "AttachingOff",
    "targetRefs has no effect, because attaching to other gateways is off. Ask for the chart's attach.enabled=true, "
    "or remove targetRefs and route to the guard's own Service.",
)
NOTHING_ATTACHED = Verdict("False", "NotAccepted", "Nothing is attached. See the Accepted condition.")


def processor_service(settings: Settings) -> ProcessorService:
    return ProcessorService(settings.processor_name, settings.namespace, ATTACHED_PORT, settings.cluster_domain)


def why_stopped(objects: Objects) -> Problem | None:
    """A policy that names a missing Service fails its routes, so nothing stays attached without it."""
    settings = objects.settings
    service = objects.services.get(settings.namespace, settings.processor_name)
    name = f"the Service {settings.namespace}/{settings.processor_name}"
    if service is None:
        return Problem("AttachingOff", f"Nothing is attached, because {name} is missing. Upgrade the chart again.")
    if service.detached:
        undo = f"To attach again, remove the annotation {DETACHED_ANNOTATION} from {name}."
        return Problem("AttachingOff", f"`inferenceguard detach` has run, as it does before an uninstall. {undo}")
    return None


def processors_are_ready(objects: Objects) -> bool:
    """A pod from before attaching was turned on lacks the port, and so is in a slice with none."""
    settings = objects.settings
    slices = (one for one in objects.slices.within(settings.namespace) if one.service == settings.processor_name)
    return any(endpoint.ready for one in slices if one.ports for endpoint in one.endpoints)


def status_of(attachment: Attachment, puts: Sequence[Put], missing_crd: str | None, ready: bool) -> AttachmentStatus:
    rejections = [one["message"] for one in _unmet(attachment.ancestors, "Programmed")]
    if not attachment.objects:
        verdict = NOTHING_ATTACHED
    elif missing_crd:
        verdict = Verdict("False", "Rejected", f"The CRD {missing_crd} is not installed. Install it with your gateway.")
    elif not ready:
        verdict = Verdict(
            "False", "NoGateway", "No pod is ready behind the processors' Service. Run `inferenceguard check`."
        )
    elif puts:
        verdict = Verdict("False", "Reconciling", f"{title(puts[0].wanted)} has yet to be written.")
    elif rejections:
        verdict = Verdict("False", "Rejected", rejections[0])
    else:
        verdict = Verdict("True", "Programmed", "The processors have acknowledged it, and its policies are in place.")
    return AttachmentStatus(attachment.ancestors, verdict)


def unchanged(status: Json, why: str) -> AttachmentStatus:
    message = f"Nothing is attached, changed or detached until the operator can see the gateway. {why}"
    return AttachmentStatus(status.get("ancestors", ()), Verdict("Unknown", "CannotList", message))


def problems_in(ancestors: Iterable[Json]) -> list[Problem]:
    return list(dict.fromkeys(Problem(one["reason"], one["message"]) for one in _unmet(ancestors, "Accepted")))


def of_others(status: Json) -> list[Json]:
    return [entry for entry in status.get("ancestors", ()) if entry["controllerName"] != CONTROLLER_NAME]


def _unmet(ancestors: Iterable[Json], kind: str) -> Iterator[Json]:
    ours = (one for entry in ancestors if entry["controllerName"] == CONTROLLER_NAME for one in entry["conditions"])
    return (one for one in ours if (one["type"], one["status"]) == (kind, "False"))
