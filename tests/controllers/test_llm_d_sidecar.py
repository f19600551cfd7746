"""Two prefill and two decode Pods, with llm-d's real sidecar and picker. The engines stand in for vLLM over NIXL."""

import json
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from rigs import engine, manifests, replicas
from rigs.apiserver import api_server
from rigs.client import ask, question
from rigs.install import Operator, installed
from rigs.llm_d import picker_of_deployment
from rigs.pools import install_pools, pool, pool_guard, start_pod
from rigs.private_network import private_network
from rigs.processes import wait_until
from rigs.sidecar import real_sidecar

EXAMPLE = Path(__file__).parents[2] / "examples" / "llm-d.yaml"
GUARD, PICKER, SPACE = "qwen-pool", "qwen-pool-epp", "models"
PREFILL, DECODE = ("p1", "p2"), ("d1", "d2")
GOOD = {engine.chat_reply("".join(engine.GOOD_TOKENS)).body, engine.chat_stream(engine.GOOD_TOKENS).body}
DISAGGREGATE_ALL = {
    "apiVersion": "llm-d.ai/v1alpha1",
    "kind": "EndpointPickerConfig",
    "plugins": [
        *({"type": one} for one in ("prefill-filter", "decode-filter", "random-picker", "always-disagg-pd-decider")),
        {"type": "disagg-profile-handler", "parameters": {"deciders": {"prefill": "always-disagg-pd-decider"}}},
    ],
    "schedulingProfiles": [
        {"name": role, "plugins": [{"pluginRef": f"{role}-filter"}, {"pluginRef": "random-picker"}]}
        for role in ("prefill", "decode")
    ],
}


class Transfers:
    """`spoilt` has, by worker, the behaviour of the pairs that it is in. Alone, every worker is sound."""

    def __init__(self):
        self.spoilt, self.seen = {}, []

    def worker(self, name):
        def respond(request):
            transfer = request.json.get("kv_transfer_params") or {}
            if transfer.get("do_remote_decode"):
                ticket = {"do_remote_prefill": True, "remote_engine_id": name}
                return engine.json_reply(json.loads(engine.chat_reply("The").body) | {"kv_transfer_params": ticket})
            if not (prefill := transfer.get("remote_engine_id")):
                return replicas.healthy(request)
            self.seen.append(SimpleNamespace(prefill=prefill, decode=name, request=request))
            return (self.spoilt.get(prefill) or self.spoilt.get(name) or replicas.healthy)(request)

        return respond


@pytest.fixture(scope="module")
def _stage(tmp_path_factory):
    with private_network(), api_server() as cluster, ExitStack() as stack:
        install = stack.enter_context(installed(cluster, tmp_path_factory.mktemp("sidecar")))
        install_pools(cluster)
        install.create_namespace(SPACE)
        cluster.kubectl("apply", "--namespace", SPACE, "--filename", EXAMPLE)
        cluster.kubectl("delete", "ig", GUARD, "--namespace", SPACE)

        # The sidecar listens on every address, so here each Pod needs a port of its own.
        transfers, ports = Transfers(), []
        for number, name in enumerate((*PREFILL, *DECODE), start=2):
            ip, role = f"127.0.0.{number}", "prefill" if name in PREFILL else "decode"
            at = (ip if role == "prefill" else "127.0.0.1", 0)
            port = stack.enter_context(replicas.Replica(transfers.worker(name), at)).server_port
            ports.append(port if role == "prefill" else stack.enter_context(real_sidecar(port)))
            pod = manifests.pod(SPACE, name, {"app": GUARD, "llm-d.ai/role": role})
            pod["metadata"]["annotations"] = {"llm-d.ai/active-ports": str(ports[-1])}
            start_pod(cluster, pod, ip)
        cluster.apply(pool(SPACE, GUARD, ports, PICKER, failureMode="FailClose"))

        flag = f"--config-text={json.dumps(DISAGGREGATE_ALL)}"
        change = [{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": flag}]
        cluster.kubectl("patch", "deployment", PICKER, "-n", SPACE, "--type=json", "-p", json.dumps(change))
        stack.enter_context(picker_of_deployment(cluster, SPACE, PICKER))
        start_pod(cluster, manifests.pod(SPACE, "epp", args=[f"--pool-name={GUARD}"]))
        endpoints = manifests.endpoint_slice(SPACE, "epp", PICKER, 9002, ["epp"])
        cluster.apply(endpoints | {"ports": [{"name": "grpc", "port": 9002}]})
        install.start_gateway(install.start_operator(Operator()))
        yield SimpleNamespace(cluster=cluster, install=install, transfers=transfers)


@pytest.fixture
def stage(_stage):
    """A new guard with default settings, whose first canaries have passed."""
    _stage.transfers.spoilt.clear(), _stage.transfers.seen.clear()
    _stage.cluster.apply(pool_guard(SPACE, GUARD))
    wait_until(lambda: [one["state"] for one in rows(_stage)] == ["Healthy"] * 4, "the first canaries", 120)
    wait_until(lambda: call(_stage, 1) and of_callers(_stage), "the picker to name a prefill worker")
    yield _stage
    _stage.cluster.kubectl("delete", "ig", GUARD, "--namespace", SPACE)
    wait_until(lambda: ask(_stage.install.url, question()).status != 200, "the guard to go")


def rows(stage):
    return manifests.status_when(stage.cluster, SPACE, GUARD).get("replicas", [])


def bad(stage):
    return {row["group"]: (row["state"], row["reason"]) for row in rows(stage) if row["state"] != "Healthy"}


def of_callers(stage):
    return [one for one in stage.transfers.seen if not replicas.is_canary(one.request)]


def call(stage, callers):
    """Whether each got the good answer, byte for byte. Every other one streams."""
    first = len(stage.transfers.seen)
    asked = (question(f"{n}: why do tides change?", stream=n % 2 == 1) for n in range(first, first + callers))
    return {ask(stage.install.url, one).body for one in asked} <= GOOD


def test_canaries_cross_the_transfer_with_every_worker(stage):
    crossed = [one for one in stage.transfers.seen if replicas.is_canary(one.request)]
    assert {name for one in crossed for name in (one.prefill, one.decode)} == {*PREFILL, *DECODE}
    assert {row["group"]: row.get("role") for row in rows(stage)} == dict.fromkeys(PREFILL, "prefill") | dict.fromkeys(
        DECODE
    )


@pytest.mark.parametrize("culprit", ["p1", "d2"])
def test_the_worker_that_the_failing_pairs_share_is_blamed_and_no_caller_fails(stage, culprit):
    def is_passed_over():
        before = len(of_callers(stage))
        assert call(stage, 12)
        return all(culprit not in (one.prefill, one.decode) for one in of_callers(stage)[before:])

    stage.transfers.spoilt[culprit] = replicas.null_content
    wait_until(lambda: call(stage, 2) and bad(stage), "a conviction")
    wait_until(is_passed_over, "the picker to be offered only the others")
    assert bad(stage) == {culprit: ("Quarantined", "CanaryFailed")}


def test_a_live_fault_records_both_workers_and_is_retried_with_another_prefill_worker(stage):
    def spoils_one(request):
        return (replicas.null_content if b"unlucky" in request.body else replicas.healthy)(request)

    def attempts_of_an_unlucky_caller():
        before = len(of_callers(stage))
        assert ask(stage.install.url, question("unlucky"), headers={"x-request-id": "unlucky"}).body in GOOD
        return len(attempts := of_callers(stage)[before:]) > 1 and attempts

    stage.transfers.spoilt["p1"] = spoils_one
    first, second = wait_until(attempts_of_an_unlucky_caller, "the picker to choose p1")
    assert (first.prefill, second.prefill) == PREFILL
    (line,) = [json.loads(line) for line in stage.install.processor.output().splitlines() if '"unlucky"' in line]
    assert (line["code"], line["pod"], line["prefill"]) == ("empty_response", first.decode, "p1")


def test_a_prefill_worker_that_passes_every_canary_and_spoils_a_tenth_of_its_transfers_is_found(stage):
    turns = iter(range(10_000))

    def spoils_a_tenth(request):
        return (replicas.healthy if replicas.is_canary(request) or next(turns) % 10 else replicas.null_content)(request)

    stage.transfers.spoilt["p2"] = spoils_a_tenth
    while not bad(stage):
        assert call(stage, 50)
        assert len(of_callers(stage)) < 1500
    print(f"\nIt was found after {len(of_callers(stage))} attempts.")
    wait_until(lambda: bad(stage) == {"p2": ("Quarantined", "WorseThanPeers")}, "the quarantine")
