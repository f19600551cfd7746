"""The checks of `inferenceguard check`."""

import base64
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from cryptography import x509

from inferenceguard_cli import larger_chunks
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.programs.exit_status import describe_exit
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.attach.status import CONTROLLER_NAME
from inferenceguard_operator.kube.api import Api, ApiError, path
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.spec import API_VERSION, crd
from inferenceguard_operator.workloads.pods import GATE, GateReason, read_pod

_STALE_LEASE = timedelta(seconds=60)
_EXPIRES_SOON = timedelta(days=14)
_RECENT_CRASH = timedelta(hours=24)
_NEEDED = ("Accepted", "Programmed")
_ONLY_FAILING = (("False", "AllReplicasFail"), ("False", "NoCanaryPassed"), ("False", "Unreachable"))
_MAX_NAMES_SHOWN = 5
_GATE_PATIENCE = timedelta(seconds=30)


class Level(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "FAIL"


Finding = tuple[Level, str]


async def diagnose(settings: Settings, context: str | None) -> list[Finding]:
    findings: list[Finding] = []
    async with Api.connected(context) as api:
        for check in (_definition, _deployments, _leader, _webhook, _guards, _gates):
            try:
                async for finding in check(api, settings):
                    findings.append(finding)
            except ApiError as error:
                if error.status in (0, 401):
                    raise UserError(f"{error}. Check your kubeconfig.") from None
                findings.append((Level.FAIL, f"Cannot check the {check.__name__.lstrip('_')}: {error}"))
    return findings


async def _definition(api: Api, _: Settings) -> AsyncIterator[Finding]:
    found = await api.get(path("apiextensions.k8s.io/v1", "customresourcedefinitions", name=crd.NAME))
    if found is None:
        yield Level.FAIL, "The CRD is not installed. Install the chart with crds.install=true."
    elif [version["schema"]["openAPIV3Schema"] for version in found["spec"]["versions"]] != [crd.schema()]:
        yield Level.WARN, "The CRD is from another version than this command. Upgrade whichever is older."
    else:
        yield Level.OK, "The CRD is up to date."


async def _deployments(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    has_gateway = True
    for name in (settings.operator_name, settings.gateway_name):
        found = await api.get(path("apps/v1", "deployments", settings.namespace, name))
        if found is None:
            yield Level.FAIL, f"There is no Deployment {name} in {settings.namespace}. Check --namespace and --release."
            continue
        if not has_gateway:
            yield Level.OK, "There are no gateway pods, so guards act only through the readiness gate."
            continue
        has_gateway = "--no-gateway" not in found["spec"]["template"]["spec"]["containers"][0].get("args", ())
        ready, wanted = found["status"].get("readyReplicas", 0), found["spec"]["replicas"]
        level = Level.FAIL if not ready else Level.WARN if ready < wanted else Level.OK
        labels = ",".join(f"{key}={value}" for key, value in found["spec"]["selector"]["matchLabels"].items())
        pods = await api.call("GET", path("v1", "pods", settings.namespace), labelSelector=labels)
        causes = sorted({cause for pod in pods["items"] for cause in _why_unready(pod)})
        yield level, " ".join([f"{name} has {ready} of {wanted} pods ready.", *causes])
        for pod in pods["items"]:
            for crash in _recent_crashes(pod):
                yield Level.WARN, crash


def _containers(pod: Json) -> list[Json]:
    return [*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())]


def _recent_crashes(pod: Json) -> Iterator[str]:
    """A pod is ready again seconds after a crash, so only its containers' last states show one."""
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    for container in _containers(pod):
        ended = container.get("lastState", {}).get("terminated", {})
        if not (when := ended.get("finishedAt")) or datetime.now(UTC) - datetime.fromisoformat(when) > _RECENT_CRASH:
            continue
        yield (
            f"{name}: {container['name']} stopped at {when} with {describe_exit(ended['exitCode'])} "
            f"({ended.get('reason', 'Unknown')}). Restarts: {container['restartCount']}. "
            f"See: kubectl logs --previous -n {namespace} {name} -c {container['name']}"
        )


def _why_unready(pod: Json) -> list[str]:
    unplaced = [one for one in pod["status"].get("conditions", ()) if one.get("reason") == "Unschedulable"]
    waiting = [(one["name"], one["state"]["waiting"]) for one in _containers(pod) if "waiting" in one["state"]]
    return [one.get("message", "") for one in unplaced] + [f"{name}: {why.get('reason')}." for name, why in waiting]


async def _name_of_leader(api: Api, settings: Settings) -> str:
    """Empty if there is none. An uninstall leaves the Lease behind, so the Deployment must exist too."""
    place = settings.namespace, settings.operator_name
    lease = await api.get(path("coordination.k8s.io/v1", "leases", *place))
    spec = lease["spec"] if lease and await api.get(path("apps/v1", "deployments", *place)) else {}
    if spec.get("holderIdentity") and datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"]) < _STALE_LEASE:
        return str(spec["holderIdentity"]).partition("@")[0]
    return ""


async def _is_unattended(api: Api, settings: Settings) -> bool:
    try:
        return not await _name_of_leader(api, settings)
    except ApiError:  # `_leader` reports it. One who may not read the Lease can still check guards.
        return False


async def _leader(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    if name := await _name_of_leader(api, settings):
        yield Level.OK, f"{name} is the leader."
    else:
        yield Level.FAIL, "No operator holds the Lease, so status is not kept up. Read the operator's log."


async def _webhook(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    hooks = path("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations", name=settings.release)
    if (found := await api.get(hooks)) is None:
        yield Level.WARN, "There is no webhook, so mistakes show only in status."
    elif not (bundle := found["webhooks"][0]["clientConfig"].get("caBundle")):
        yield Level.FAIL, "The webhook has no caBundle, so it is never called. The operator or cert-manager adds it."
    else:
        expiry = x509.load_pem_x509_certificate(base64.b64decode(bundle)).not_valid_after_utc
        level = Level.OK if expiry - datetime.now(UTC) > _EXPIRES_SOON else Level.FAIL
        yield level, f"The webhook's certificate authority is valid until {expiry:%Y-%m-%d}."


async def _guards(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    guards = (await api.get(path(API_VERSION, crd.PLURAL)) or {}).get("items", [])
    if not guards:
        yield Level.WARN, "There is no guard yet."
    elif await _is_unattended(api, settings):
        names = ["{namespace}/{name}".format_map(guard["metadata"]) for guard in guards]
        yield Level.WARN, f"With no operator, these guards' status is stale, and they may not work: {_some(names)}."
        return
    for guard in guards:
        name, status = f"{guard['metadata']['namespace']}/{guard['metadata']['name']}", guard.get("status", {})
        if status.get("observedGeneration") != guard["metadata"]["generation"]:
            yield Level.FAIL, f"{name}: no operator has seen its latest spec."
            continue
        causes = (one for one in status["conditions"] if one["type"] != "Ready" and one["reason"] != "NotAccepted")
        unmet = [one for one in causes if one["status"] != "True"]
        for one in unmet:
            is_grave = one["type"] in _NEEDED or (one["status"], one["reason"]) in _ONLY_FAILING
            level = Level.FAIL if is_grave else Level.WARN
            yield level, f"{name}: {one['type']} is {one['status']} ({one['reason']}). {one['message']}"
        for note in status.get("notes", ()):
            yield Level.WARN, f"{name}: {note}"
        for suspect in status.get("suspectNodes", ()):
            yield Level.WARN, f"{name}: {suspect['groups']} groups have gone bad on the node {suspect['node']}."
        for finding in _attachments(name, status):
            yield finding
        is_gate_only = any(one["reason"] == "GateOnly" for one in status["conditions"])
        if not unmet and not guard["spec"].get("targetRefs"):
            where = "the readiness gate" if is_gate_only else status.get("address", "the shared address")
            yield Level.OK, f"{name} is in force at {where}."
        if not is_gate_only and (advice := _advice_on_chunks(guard["spec"], status.get("discovered", {}))):
            yield Level.OK, f"{name}: {advice}"


def _advice_on_chunks(spec: Json, discovered: Json) -> str | None:
    named = spec.get("model", {}).get("engine") or discovered.get("engine")
    engine = next((one for one in Engine if one == named), None)  # The operator may be of a newer version.
    return larger_chunks.advice(engine, discovered.get("engineVersion"))


async def _gates(api: Api, settings: Settings) -> AsyncIterator[Finding]:
    stuck, unguarded = [], []
    try:
        async for page in api.pages(path("v1", "pods"), fieldSelector="status.phase=Running"):
            for body in page["items"]:
                pod, name = read_pod(body), "{namespace}/{name}".format_map(body["metadata"])
                if pod.gate and pod.gate.reason == GateReason.NO_GUARD:
                    unguarded.append(name)
                elif pod.has_gate and pod.awaits_only_the_gate and pod.gate is None and _has_waited(body):
                    stuck.append(name)
    except ApiError as error:
        if error.status != 403:
            raise
        yield Level.WARN, "You may not list Pods in every namespace, so readiness gates were not checked."
    if unguarded:
        yield Level.WARN, f"No guard covers these Pods, which have the readiness gate {GATE}: {_some(unguarded)}."
    if stuck:
        causes = "Set the chart's operator.allowReadinessGate, and see that allowedNamespaces has their namespace."
        if await _is_unattended(api, settings):
            causes = "Bring the operator back, or take the gate out of their pod template."
        yield Level.FAIL, f"No operator answers the readiness gate of these Pods: {_some(stuck)}. {causes}"


def _has_waited(pod: Json) -> bool:
    since = next(
        one.get("lastTransitionTime") for one in pod["status"]["conditions"] if one["type"] == "ContainersReady"
    )
    return not since or datetime.now(UTC) - datetime.fromisoformat(since) > _GATE_PATIENCE


def _some(names: list[str]) -> str:
    rest = len(names) - _MAX_NAMES_SHOWN
    return ", ".join(names[:_MAX_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def _attachments(name: str, status: Json) -> Iterator[Finding]:
    """What is not attached shows in the guard's own conditions."""
    for entry in (one for one in status.get("ancestors", ()) if one["controllerName"] == CONTROLLER_NAME):
        gateway = "{kind} {namespace}/{name}".format_map(entry["ancestorRef"])
        for one in (one for one in entry["conditions"] if one["status"] == "True"):
            if one["type"] == "Programmed":
                yield Level.OK, f"{name} is attached to {gateway}."
            elif one["type"] == "Limited":
                yield Level.WARN, f"{name} on {gateway}: {one['message']}"
