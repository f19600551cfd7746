"""Where a guard stands on another gateway, and the wording of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.attach import Attachment, ProcessorService
from inferenceguard_operator.attach.changes import Put
from inferenceguard_operator.attach.cluster import title
from inferenceguard_operator.attach.status import CONTROLLER_NAME
from inferenceguard_operator.kube.backends import Problem
from inferenceguard_operator.kube.cache import DETACHED_ANNOTATION, Cache
from inferenceguard_operator.kube.settings import ATTACHED_PORT, Settings

OFF = Problem(
    "AttachingOff",
    "targetRefs has no effect, because attaching to other gateways is off. Ask for the chart's attach.enabled=true, "
    "or remove targetRefs and route to the guard's own Service.",
)
NOTHING_ATTACHED = ("False", "NotAccepted", "Nothing is attached. See the Accepted condition.")


@dataclass(frozen=True)
class Chore:
    """The writes that are due for one guard."""

    guard: str
    puts: tuple[Put, ...]
    removals: tuple[Json, ...]
    may_widen: bool = False


@dataclass(frozen=True)
class Standing:
    ancestors: Sequence[Json]
    programmed: tuple[str, str, str]
    """Status, reason and message, if the data plane has no objection."""


def processor_service(settings: Settings) -> ProcessorService:
    return ProcessorService(settings.processor_name, settings.namespace, ATTACHED_PORT, settings.cluster_domain)


def why_stopped(cache: Cache, settings: Settings) -> Problem | None:
    """A policy that names a missing Service fails its routes, so nothing stays attached without it."""
    service = cache.services.get(settings.namespace, settings.processor_name)
    name = f"the Service {settings.namespace}/{settings.processor_name}"
    if service is None:
        return Problem("AttachingOff", f"Nothing is attached, because {name} is missing. Upgrade the chart again.")
    if service.detached:
        undo = f"To attach again, remove the annotation {DETACHED_ANNOTATION} from {name}."
        return Problem("AttachingOff", f"`inferenceguard detach` has run, as it does before an uninstall. {undo}")
    return None


def processors_are_ready(cache: Cache, settings: Settings) -> bool:
    """A pod from before attaching was turned on lacks the port, and so is in a slice with none."""
    slices = (one for one in cache.slices.within(settings.namespace) if one.service == settings.processor_name)
    return any(endpoint.ready for one in slices if one.ports for endpoint in one.endpoints)


def standing(attachment: Attachment, puts: Sequence[Put], missing_crd: str | None, serving: bool) -> Standing:
    rejections = [one["message"] for one in _unmet(attachment.ancestors, "Programmed")]
    if not attachment.objects:
        verdict = NOTHING_ATTACHED
    elif missing_crd:
        verdict = ("False", "Rejected", f"The CRD {missing_crd} is not installed. Install it with your gateway.")
    elif not serving:
        verdict = ("False", "NoGateway", "No pod is ready behind the processors' Service. Run `inferenceguard check`.")
    elif puts:
        verdict = ("False", "Reconciling", f"{title(puts[0].wanted)} has yet to be written.")
    elif rejections:
        verdict = ("False", "Rejected", rejections[0])
    else:
        verdict = ("True", "Programmed", "The processors have acknowledged it, and its policies are in place.")
    return Standing(attachment.ancestors, verdict)


def held(status: Json, why: str) -> Standing:
    message = f"Nothing is attached, changed or detached until the operator can see the gateway. {why}"
    return Standing(status.get("ancestors", ()), ("Unknown", "CannotList", message))


def problems_in(ancestors: Iterable[Json]) -> list[Problem]:
    return list(dict.fromkeys(Problem(one["reason"], one["message"]) for one in _unmet(ancestors, "Accepted")))


def of_others(status: Json) -> list[Json]:
    return [entry for entry in status.get("ancestors", ()) if entry["controllerName"] != CONTROLLER_NAME]


def _unmet(ancestors: Iterable[Json], kind: str) -> Iterator[Json]:
    ours = (one for entry in ancestors if entry["controllerName"] == CONTROLLER_NAME for one in entry["conditions"])
    return (one for one in ours if (one["type"], one["status"]) == (kind, "False"))
