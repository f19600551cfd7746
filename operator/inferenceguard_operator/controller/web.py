"""The operator's HTTP side: the admission webhook, and probes and metrics."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable

from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from inferenceguard_filters.contract.jsontext import Json, as_object, as_text
from inferenceguard_filters.contract.reports import POLICY_TYPE_URL
from inferenceguard_filters.programs.web import metrics_app
from inferenceguard_filters.telemetry import logs
from inferenceguard_operator.controller import admission
from inferenceguard_operator.controller.loops import Controller
from inferenceguard_operator.kube.cache import Cache
from inferenceguard_operator.spec import KIND
from inferenceguard_operator.xds.protos import LISTENER

_log = logging.getLogger(__name__)

_MAX_REVIEW_BYTES = 8 << 20


def webhook(controller: Controller, cache: Cache) -> web.Application:
    async def validate(call: web.Request) -> web.Response:
        try:
            request = (await call.json())["request"]
            response: Json = {"uid": request["uid"], "allowed": True}
        except (ValueError, LookupError, TypeError, RecursionError):
            raise web.HTTPBadRequest(text="Send an AdmissionReview.") from None
        try:
            review = await _review(request, controller, cache)
        except Exception as bug:
            _log.error("A review failed, so the object is allowed: %s", logs.describe_bug(bug))
            review = admission.Review()
        response["warnings"] = review.warnings
        if review.refusals:
            response |= {"allowed": False, "status": {"code": 400, "message": " ".join(review.refusals)}}
        return web.json_response({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})

    app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
    app.router.add_post("/validate", validate)
    return app


async def _review(request: Json, controller: Controller, cache: Cache) -> admission.Review:
    body = request["object"]
    if request["kind"]["kind"] != KIND:
        return admission.review_workload(body, request["namespace"], cache.objects())
    if body["spec"] == as_object(request.get("oldObject")).get("spec"):
        return admission.Review()  # Labels and finalizers may always change.
    body["metadata"] = {"uid": "", "namespace": request["namespace"]} | body["metadata"]
    review = admission.review_guard(body, cache.objects(), controller.model.guards)
    template = as_text(as_object(body["spec"].get("model")).get("chatTemplate"))
    if template and not review.refusals and (problem := await asyncio.to_thread(admission.template_problem, template)):
        review.refusals.append(problem)
    return review


def probes(controller: Controller, ready: Callable[[], bool], leading: Callable[[], bool]) -> web.Application:
    registry, xds = CollectorRegistry(), controller.publisher.xds
    ProcessCollector(registry=registry)
    Gauge("inferenceguard_operator_leader", "1 on the leader.", registry=registry).set_function(leading)
    peers = Gauge("inferenceguard_operator_peers", "Connected over xDS.", ["kind"], registry=registry)
    if controller.settings.has_gateway:  # Otherwise nobody is missed.
        peers.labels("envoy").set_function(lambda: sum(LISTENER in peer.subscriptions for peer in xds.peers))
        peers.labels("processor").set_function(lambda: len(xds.subscribers(POLICY_TYPE_URL)))
    guards = Gauge("inferenceguard_operator_guards", "By condition.", ["condition", "status"], registry=registry)

    async def scrape() -> bytes:
        statuses = (guarded.resource.status for guarded in controller.model.guards)
        conditions = (one for status in statuses for one in status.get("conditions", ()))
        guards.clear()
        for labels, count in Counter((one["type"], one["status"]) for one in conditions).items():
            guards.labels(*labels).set(count)
        # A follower runs no canaries, and its series would be counted a second time.
        health = generate_latest(controller.health.monitor) if leading() else b""
        return generate_latest(registry) + health

    async def probe(call: web.Request) -> web.Response:
        return web.Response(status=200 if call.path == "/healthz" or ready() else 503)

    app = metrics_app(scrape)
    app.add_routes([web.get("/healthz", probe), web.get("/readyz", probe)])
    return app
