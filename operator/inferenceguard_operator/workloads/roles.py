"""What a Pod's labels and commands say of its part in an answer."""

import re

from inferenceguard_filters.contract.jsontext import Json, as_object
from inferenceguard_operator.workloads.endpoints import Role
from inferenceguard_operator.workloads.launch import Launch, launches

_LABELS = ("llm-d.ai/role", "disaggregatedset.x-k8s.io/role")
_NAMED = {"decode": Role.DECODE, "prefill": Role.PREFILL, "encode-prefill": Role.PREFILL, "encode": Role.ENCODE}
_ROUTERS = re.compile(r"sglang[_-]router(\.launch_router)?|smg(\.launch_router)?|vllm[_-]router|dynamo\.frontend")
_ROUTER_IMAGES = re.compile(r"(^|/)(smg|sgl-model-gateway|(sglang|vllm|lmstack)-router)([:@]|$)")
_MAY_HAVE_A_ROLE = re.compile(r"disaggregation|router|smg|frontend")
"""Every Pod of the cluster is read, so only the few that match are parsed."""


def role_of(pod: Json) -> Role:
    labels = as_object(pod["metadata"].get("labels"))
    if label := next(filter(None, map(labels.get, _LABELS)), None):
        return _NAMED.get(label, Role.WHOLE)
    if labels.get("ray.io/serve") == "true":  # Its port is a proxy's, which forwards to any Pod of the cluster.
        return Role.ROUTER
    containers = pod["spec"]["containers"]
    if containers and _ROUTER_IMAGES.search(containers[0].get("image", "")):
        return Role.ROUTER
    parsed = (one for one in containers if _MAY_HAVE_A_ROLE.search(str([one.get("command"), one.get("args")])))
    return next(filter(None, (_by_command(launch) for one in parsed for launch in launches(one))), Role.WHOLE)


def _by_command(launch: Launch) -> Role | None:
    if any(_ROUTERS.fullmatch(word.rpartition("/")[2]) for word in launch.words[:4]):
        return Role.ROUTER
    return _NAMED.get(launch.text("--disaggregation-mode") or "")
