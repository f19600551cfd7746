"""Evicts the Pods of a group: all of them, or none while a PodDisruptionBudget is in the way.

The Eviction API judges one Pod at a time. By itself it would stop halfway through a group, and the new ranks would then
wait for ever for the old ones. So the budgets are first asked whether they have room for the whole group.
"""

from collections.abc import Collection, Sequence

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.kube.api import Api, ApiError, path
from inferenceguard_operator.workloads.groups import PodRef
from inferenceguard_operator.workloads.pods import Pod
from inferenceguard_operator.workloads.selectors import selects

_ALREADY_GONE = (404, 409)
_NOT_NOW = 429


class BlockedError(Exception):
    """No Pod was evicted, and a later try may succeed."""


async def evict(api: Api, namespace: str, pods: Sequence[PodRef], known: Collection[Pod]) -> None:
    """`known` holds the namespace's Pods. Raises BlockedError, or an ApiError that names the Pods that are left."""
    left = list(pods)
    try:
        await _check_budgets(api, namespace, _going_down(pods, known))
        for pod in pods if len(pods) > 1 else ():
            await _evict(api, namespace, pod, dryRun=["All"])
        for pod in pods:
            await _evict(api, namespace, pod)
            left.remove(pod)
    except ApiError as error:
        reason = str(error).rstrip(".")
        if error.status == _NOT_NOW and len(left) == len(pods):
            raise BlockedError(reason) from None
        raise ApiError(error.status, f"{reason}. Delete {', '.join(pod.name for pod in left)} yourself.") from None


def _going_down(pods: Sequence[PodRef], known: Collection[Pod]) -> list[Pod]:
    """The Pods that a budget would lose. They include the workers that a leader takes with it."""
    uids = {pod.uid for pod in pods}
    groups = {(pod.place.group, pod.place.kind) for pod in known if pod.uid in uids}
    return [pod for pod in known if (pod.place.group, pod.place.kind) in groups and pod.is_ready and not pod.is_ending]


async def _check_budgets(api: Api, namespace: str, pods: Sequence[Pod]) -> None:
    async for page in api.pages(path("policy/v1", "poddisruptionbudgets", namespace)):
        for budget in page.get("items") or ():
            selector, allowed = budget["spec"].get("selector"), budget.get("status", {}).get("disruptionsAllowed", 0)
            needed = sum(selector is not None and selects(selector, pod.labels) for pod in pods)
            if needed > allowed:
                name = budget["metadata"]["name"]
                raise BlockedError(f"The PodDisruptionBudget {name} lets {allowed} of its {needed} ready Pods go")


async def _evict(api: Api, namespace: str, pod: PodRef, **options: object) -> None:
    body: Json = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name},
        # In the foreground, a leader is replaced only once the workers that it owns are gone.
        "deleteOptions": {"preconditions": {"uid": pod.uid}, "propagationPolicy": "Foreground", **options},
    }
    try:
        await api.call("POST", f"{path('v1', 'pods', namespace, pod.name)}/eviction", body)
    except ApiError as error:
        if error.status not in _ALREADY_GONE:
            raise
