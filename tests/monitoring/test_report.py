"""`inferenceguard report` on a cluster. The API server is a stand-in, since a real one will not proxy to loopback."""

import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from prometheus_client import CollectorRegistry, generate_latest

from inferenceguard_cli.main import main
from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.telemetry.metrics import Telemetry

PAGE = """\
process_start_time_seconds{worker="0"} 86400
inferenceguard_unjudged_total{guard="",stage="request",reason="unknown_route"} 0
inferenceguard_unjudged_total{guard="models/llama",stage="request",reason="inexact"} 4
inferenceguard_requests_total{guard="models/llama",api="chat",worker="0"} 400
inferenceguard_requests_total{guard="models/llama",api="chat",worker="1"} 100
inferenceguard_requests_total{guard="models/idle",api="chat"} 0
inferenceguard_clamps_total{guard="models/llama",enforced="false"} 2
inferenceguard_refusals_total{guard="models/llama",code="quota_exceeded",enforced="false"} 0
inferenceguard_faults_total{guard="models/llama",replica="b:1",code="malformed_response",enforced="false"} 1
inferenceguard_faults_total{guard="models/llama",replica="a:1",code="empty_response",enforced="false"} 10
inferenceguard_faults_total{guard="models/llama",replica="a:1",code="token_loop",enforced="true"} 3
"""
WANTED = """\
models/idle: no requests yet, so there is nothing to go by.

models/llama: out of 1,000 requests, Enforce would have changed these:
  COUNT  SHARE  CODE                REPLICA  UNDER ENFORCE
  4      0.40%  -                   -        output limit lowered
  20     2.00%  empty_response      a:1      a retry or an error
  2      0.20%  malformed_response  b:1      a retry or an error, if responses.checks enforces it
  Already enforced, and not listed: 6.
  Passed unchecked: 8 request/inexact.

Counted since 1970-01-02T00:00:00Z.
"""
PODS = "/api/v1/namespaces/inferenceguard/pods"
GATEWAY = "/apis/apps/v1/namespaces/inferenceguard/deployments/inferenceguard-gateway"


@pytest.fixture
async def pages(tmp_path, monkeypatch):
    pods = [{"metadata": {"name": name}, "status": {"phase": "Running"}} for name in "ab"]
    found = {f"{PODS}/{name}:9090/proxy/metrics": PAGE for name in "ab"}
    found[PODS] = json.dumps({"items": [*pods, {"metadata": {"name": "new"}, "status": {"phase": "Pending"}}]})
    found[GATEWAY] = json.dumps({"spec": {"selector": {"matchLabels": {"app": "gateway"}}}})

    async def answer(request):
        return web.Response(text=found.get(request.path, ""), status=200 if request.path in found else 404)

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with TestServer(app) as server:
        config = {
            "clusters": [{"name": "it", "cluster": {"server": f"http://127.0.0.1:{server.port}"}}],
            "users": [{"name": "it", "user": {}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config | {"current-context": "it"}))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        yield found


async def report(capsys, *words):
    return await asyncio.to_thread(main, ["report", *words]), *capsys.readouterr()


async def test_it_adds_up_every_worker_of_every_pod(pages, capsys):
    assert await report(capsys) == (0, WANTED, "")


async def test_a_pod_that_cannot_be_read_is_named_and_the_rest_still_count(pages, capsys):
    del pages[f"{PODS}/b:9090/proxy/metrics"]
    status, out, errors = await report(capsys, "llama", "-o", "json")
    assert (status, [guard["requests"] for guard in json.loads(out)["guards"]]) == (1, [500])
    assert "incomplete. Cannot read b" in errors


@pytest.mark.parametrize(
    ("words", "said"), [(["lama"], "models/idle, models/llama"), (["--release", "other"], "Check --namespace")]
)
async def test_a_wrong_name_gets_advice(pages, capsys, words, said):
    status, out, errors = await report(capsys, *words)
    assert (status, out, said in errors) == (1, "", True)


async def test_it_names_pods_and_models_and_counts_a_request_once(pages, capsys):
    registry, empty = CollectorRegistry(), Fault(Code.EMPTY_RESPONSE, "")
    telemetry = Telemetry(registry)
    telemetry.keep_only([Policy(name="g", replicas=["a:1"], pods={"a:1": "llama-0"}, model={"names": ["base", "sql"]})])
    telemetry.requests.labels("g", "chat").inc(4)
    overflows, loops = set(), set()
    telemetry.refusal("g", "", Fault(Code.CONTEXT_LENGTH_EXCEEDED, ""), False, counted=overflows)
    telemetry.clamp("g", False, overflows)
    telemetry.fault("g", "", empty, False, "a:1", 1, model="base", counted=overflows)
    for fault in (empty, Fault(Code.TOKEN_LOOP, "")):
        telemetry.fault("g", "", fault, False, "a:1", 1, model="sql", counted=loops)
    pages |= {name: generate_latest(registry).decode() for name in pages if name.endswith("metrics")}
    assert (await report(capsys))[1].splitlines()[1:] == [
        "  COUNT  SHARE   CODE                     REPLICA  MODEL  UNDER ENFORCE",
        "  2      25.00%  context_length_exceeded  -        -      refused before the engine",
        "  2      25.00%  empty_response           llama-0  sql    a retry or an error",
    ]
