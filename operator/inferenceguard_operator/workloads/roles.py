"""What a Pod's labels and commands say of its part in an answer."""

import functools
import re
from collections.abc import Iterator

import orjson

from inferenceguard_filters.contract.jsontext import Json, as_list, as_object
from inferenceguard_operator.workloads.endpoints import Role, Wiring
from inferenceguard_operator.workloads.launch import Launch, launches

LLM_D_ROLE, _SET_ROLE = "llm-d.ai/role", "disaggregatedset.x-k8s.io/role"
_NAMED = {"decode": Role.DECODE, "prefill": Role.PREFILL, "encode-prefill": Role.PREFILL, "encode": Role.ENCODE}
_ROUTERS = re.compile(r"sglang[_-]router(\.launch_router)?|smg(\.launch_router)?|vllm[_-]router|dynamo\.frontend")
_ROUTER_IMAGES = re.compile(r"(^|/)(smg|sgl-model-gateway|(sglang|vllm|lmstack)-router)([:@]|$)")
_MODE = "--disaggregation-mode"
_BOOTSTRAP_PORT = 8998
_STARTS_RAY = re.compile(r"\bray start\b|KUBERAY_GEN_RAY_START_CMD")
_SEPARATOR = re.compile(r"&&|[;|\n]")
_BACKGROUND = re.compile(r"(?<![&<>])&(?![&>])")
_MAY_HAVE_A_ROLE = re.compile(r"disaggregation|router|smg|frontend")
"""Every Pod of the cluster is read, so only the few that match are parsed."""


def role_of(pod: Json) -> Role:
    labels, containers = as_object(pod["metadata"].get("labels")), pod["spec"]["containers"]
    if label := labels.get(LLM_D_ROLE):
        return _NAMED.get(label, Role.WHOLE)
    for launch in _launches(containers):
        if any(map(_ROUTERS.fullmatch, _programs(launch))):
            return Role.ROUTER
        if role := _NAMED.get(launch.text(_MODE) or ""):
            return role
    if _is_ray_proxy(labels, containers) or (containers and _ROUTER_IMAGES.search(containers[0].get("image", ""))):
        return Role.ROUTER
    return _NAMED.get(labels.get(_SET_ROLE, ""), Role.WHOLE)


def _is_ray_proxy(labels: Json, containers: list[Json]) -> bool:
    """Ray Serve's proxies forward to any Pod of their cluster, and KubeRay labels only those of a RayService.

    Where a worker runs nothing but Ray, its port can only be such a proxy's.
    """
    if labels.get("ray.io/node-type") != "worker" or "ray.io/serve" in labels:
        return labels.get("ray.io/serve") == "true"
    return any(map(_runs_only_ray, containers[:1]))  # KubeRay takes the first container for Ray's.


def _runs_only_ray(container: Json) -> bool:
    """What comes before the last command has ended by then, unless it was put in the background."""
    script = " ".join(map(str, as_list(container.get("command")) + as_list(container.get("args"))))
    return bool(_STARTS_RAY.search(_SEPARATOR.split(script.strip())[-1])) and not _BACKGROUND.search(script)


@functools.lru_cache(maxsize=256)
def wiring_of(packed_spec: bytes, *, has_sidecar: bool) -> Wiring:
    for launch in _launches(orjson.loads(packed_spec)["containers"]):
        if "dynamo.frontend" in _programs(launch):
            return Wiring(is_dynamo=True)
        if launch.text(_MODE) in _NAMED and not has_sidecar:
            port = launch.text("--disaggregation-bootstrap-port") or ""
            return Wiring(int(port) if port.isdecimal() and len(port) < 6 else _BOOTSTRAP_PORT)
    return Wiring()


def _launches(containers: list[Json]) -> Iterator[Launch]:
    for container in containers:
        if _MAY_HAVE_A_ROLE.search(str([container.get("command"), container.get("args")])):
            yield from launches(container)


def _programs(launch: Launch) -> list[str]:
    """The program may follow `exec python3 -m`."""
    return [word.rpartition("/")[2] for word in launch.words[:4]]
