"""Gateways that read the model from a request's body, put it in a header, and then choose the route again.

Envoy Gateway and kgateway switch a filter on by route. Envoy settles that from the first route that matches, before
the header exists, and does not settle it again. So the guard is right only if both choices are its targets, or neither.
"""

from collections.abc import Iterator

from inferenceguard_operator.attach import matches
from inferenceguard_operator.attach.base import Binding, Job, Refusal
from inferenceguard_operator.attach.cluster import Cluster, name_of, namespace_of, title
from inferenceguard_operator.attach.matches import Match

_MODEL_HEADERS = frozenset(("x-ai-eg-model", "x-gateway-model-name", "x-gateway-base-model-name", "x-selected-model"))
"""Those of Envoy AI Gateway, of the body-based router that KServe and llm-d use, and of vLLM's semantic router."""
_REMEDY = "Point the model's rule at the guard's own Service in place of targetRefs"


def refusals(job: Job, binding: Binding) -> Iterator[Refusal]:
    everyone = job.cluster.derived(matches.on_gateway, namespace_of(binding.gateway), name_of(binding.gateway))
    if not job.cluster.derived(_routes_by_model, namespace_of(binding.gateway), name_of(binding.gateway)):
        return
    targets = [one for one in everyone if job.targets(one.route, one.rule)]
    own = [one for one in targets if one.is_of(binding)]
    others = [one for one in everyone if not job.targets(one.route, one.rule)]
    firsts = [one for one in own if not _model_header(one)]
    for theirs in filter(_model_header, others):
        # Its requests never get to a target if another rule takes them all before the body is read.
        shields = [one for one in others if not _model_header(one) and one.covers(theirs)]
        if any(_wins(theirs, one) and not any(shield.outranks(one) for shield in shields) for one in firsts):
            yield Refusal(
                "Conflicted",
                f"{title(theirs.route)} routes by the body's model ({_model_header(theirs)}), and its requests match "
                f"{title(binding.route)} first, so the guard would be put on that model too. {_REMEDY}.",
            )
            return
    for match in filter(_model_header, own):
        catchers = (one for one in targets if not _model_header(one) and one.covers(match))
        rivals = [one for one in others if not _model_header(one) and one.may_overlap(match) and not _wins(one, match)]
        if not any(all(not _wins(rival, one) for rival in rivals) for one in catchers):
            # The rest of the route is still guarded, and to detach it would only leave more unjudged.
            yield Refusal(
                "Invalid",
                f"{title(binding.route)} routes by the body's model ({_model_header(match)}). {title(binding.gateway)} "
                f"chooses its filters before it reads the body, so those requests pass the guard by. {_REMEDY}, or "
                "target only the other rules with sectionName.",
                detaches=False,
            )
            return


def _model_header(match: Match) -> str:
    return min(_MODEL_HEADERS & match.headers.keys(), default="")


def _wins(one: Match, other: Match) -> bool:
    return one.port == other.port and one.may_overlap(other) and one.outranks(other)


def _routes_by_model(cluster: Cluster, namespace: str, gateway: str) -> bool:
    return any(map(_model_header, cluster.derived(matches.on_gateway, namespace, gateway)))
