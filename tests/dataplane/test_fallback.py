"""A request that its guard cannot serve goes to that guard's fallback, once."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from inferenceguard_filters.contract.policy.health import HealthPolicy
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.plan import plan_for
from inferenceguard_operator.spec import Guard
from inferenceguard_operator.xds.shared import Tenant
from rigs.attached import attached_processor
from rigs.client import CHAT, ask, question
from rigs.engine import GOOD_TOKENS, Engine, Reply, answer_with, empty, healthy, json_reply
from rigs.gateway import Gateway, guard_document
from rigs.processes import free_port, wait_until
from rigs.shared_port import shared_gateway

QUOTA = {"quotas": [{"name": "team", "key": {"header": "x-team"}, "tokens": 100_000, "per": "1h"}]}
FROM_BIG = answer_with(GOOD_TOKENS, usage=(30, 7))
HEADER = "x-inferenceguard-fallback"


def plan(name, replicas, window=4096, fallback=None, **spec):
    document = guard_document({"model": {"names": [name], "contextLength": window}, **spec}, name)
    return replace(plan_for(Guard.model_validate(document), ModelPolicy(), replicas), fallback=fallback)


@pytest.fixture(scope="module")
def _stage():
    with Engine() as first, Engine() as second, Engine() as big, attached_processor() as processor:
        pair, nobody = [first.address, second.address], [f"127.0.0.1:{free_port()}"]
        large = plan("big", [big.address], 16384, **QUOTA)
        plans = [
            plan("small", pair, fallback=large, **QUOTA),
            replace(large, fallback=plan("small", pair)),
            plan("lone", pair[:1], fallback=large),
            plan("unreachable", nobody, fallback=large),
            plan("asleep", [], fallback=large),
            plan("bad", pair, fallback=large).with_policy(health=HealthPolicy(all_bad=True)),
            plan("alone", []),
            plan("resuming", [*pair, *nobody], fallback=large, responses={"resume": True}),
        ]
        processor.publish([one.policy for one in plans])
        tenants = [Tenant(one, free_port(), {"*": one.policy.model.names}, {"*": ("", False)}) for one in plans]
        with shared_gateway(*tenants, processors=[Address.parse(processor.listens[0])]) as url:
            wait_until(lambda: ask(url, question(model="big", max_tokens=99999)).code, "Envoy to reach the processor")
            metric = Gateway(url, f"http://{processor.metrics}/metrics", None, None).metric
            own = f"http://127.0.0.1:{tenants[0].port}"
            yield SimpleNamespace(
                url=url, own=own, pair=[first, second], big=big, metric=metric, processor=processor, plans=plans
            )


@pytest.fixture
def stage(_stage):
    for engine in _stage.pair:
        engine.play(healthy)
    _stage.big.play(FROM_BIG)
    return _stage


def crash(_):
    raise ConnectionResetError


def fell_back(stage, seen):
    return (seen.status, seen.headers.get(HEADER), seen.body) == (200, "big", FROM_BIG(stage.big.received[-1]).body)


def test_a_good_answer_does_not_fall_back_and_a_caller_cannot_ask_for_it(stage):
    seen = ask(stage.url, question(model="small"), headers={HEADER: "1"})
    assert (seen.status, HEADER in seen.headers, stage.big.received) == (200, False, [])


@pytest.mark.parametrize("port", ["url", "own"])
@pytest.mark.parametrize("script", [empty, crash], ids=["a-fault", "a-hang-up"])
def test_it_comes_after_the_last_retry_under_the_other_models_name(stage, script, port):
    for engine in stage.pair:
        engine.play(script)
    request = {"metadata": {"model": "small", "blob": "x" * (5 << 20)}} | question(model="small", stream=True)
    assert fell_back(stage, ask(getattr(stage, port), request, f"{CHAT}?a=b%20c", {"authorization": "Bearer key"}))
    assert [len(engine.received) for engine in stage.pair] == [1, 1]
    (arrived,) = stage.big.received
    assert (arrived.json, arrived.path) == (request | {"model": "big"}, f"{CHAT}?a=b%20c")
    assert arrived.headers["authorization"] == "Bearer key"
    assert not [name for name in arrived.headers if name.startswith("x-inferenceguard")]


@pytest.mark.parametrize("script", [empty, json_reply({}, 503), Reply([], status=500)])
def test_a_lone_replicas_caller_gets_an_answer(stage, script):
    stage.pair[0].play(script)
    assert fell_back(stage, ask(stage.url, question(model="lone")))
    assert len(stage.pair[0].received) == 1


@pytest.mark.parametrize("model", ["unreachable", "asleep", "bad"])
def test_with_no_healthy_replica_it_falls_back(stage, model):
    assert all(fell_back(stage, ask(stage.url, question(model=model))) for _ in range(4))
    assert not any(engine.received for engine in stage.pair)
    assert stage.metric("inferenceguard_fallbacks_total", guard=f"default/{model}") == 4
    assert stage.metric("inferenceguard_demand_total", guard=f"default/{model}") == (4 if model == "asleep" else 0)


def test_a_prompt_goes_to_the_window_that_it_fits(stage):
    assert fell_back(stage, ask(stage.url, question(" tide" * 6000, model="small")))
    seen = ask(stage.url, question(" tide" * 20_000, model="small"))
    assert (seen.code, b"16384" in seen.body) == ("context_length_exceeded", True)
    assert not any(engine.received for engine in stage.pair)


@pytest.mark.parametrize("status", [400, 307, 308])
def test_the_engines_other_answers_are_the_callers(stage, status):
    stage.pair[0].play(Reply([b"{}"], status=status, headers={"location": f"{stage.url}{CHAT}/"}))
    assert (ask(stage.url, question(model="lone")).status, stage.big.received) == (status, [])


def test_two_guards_that_fall_back_on_each_other_make_no_cycle(stage):
    for engine in (*stage.pair, stage.big):
        engine.play(empty)
    seen = ask(stage.url, question(model="small"))
    assert (seen.status, seen.code, seen.headers[HEADER]) == (502, "empty_response", "big")
    assert [len(engine.received) for engine in (*stage.pair, stage.big)] == [1, 1, 1]


@pytest.mark.parametrize(("model", "payer"), [("small", "small"), ("lone", "big")])
def test_one_quota_is_charged_once(stage, model, payer):
    def charged():
        return {
            one: stage.metric("inferenceguard_quota_tokens_total", guard=f"default/{one}") for one in ("small", "big")
        }

    for engine in stage.pair:
        engine.play(empty)
    before = charged()
    assert fell_back(stage, ask(stage.url, question(model=model)))
    wait_until(lambda: charged() == before | {payer: before[payer] + 37}, "one charge of the usage", timeout=20)


def test_with_no_replica_and_no_fallback_the_caller_is_told_to_wait_and_is_counted(stage):
    seen = ask(stage.url, question(model="alone"))
    assert (seen.status, seen.code, seen.headers["retry-after"]) == (503, "no_healthy_replica", "5")
    wait_until(
        lambda: stage.metric("inferenceguard_demand_total", guard="default/alone") == 1, "the demand", timeout=20
    )


def test_requests_that_wait_on_a_replica_are_retried_once_it_is_found_hung(stage):
    hung, good = stage.pair
    hung.play(Reply([], chunked=True, then="hang"))
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda stream: ask(stage.url, question(model="small", stream=stream)), [True, False] * 2)
        wait_until(lambda: len(hung.received) == len(good.received) == 2, "two requests on each")
        verdict = {"health": HealthPolicy(hung=[hung.address])}
        stage.processor.publish([one.policy.model_copy(update=verdict) for one in stage.plans])
        assert [(seen.status, HEADER in seen.headers) for seen in answers] == [(200, False)] * 4
    assert len(good.received) == 4


@pytest.mark.parametrize("failure", [empty, json_reply({}, 500)], ids=["empty", "status-500"])
def test_a_stream_in_the_proxy_falls_back_while_nothing_has_gone_out(stage, failure):
    for engine in stage.pair:
        engine.play(failure)
    for _ in range(3):  # One of the replicas cannot be reached.
        seen = ask(stage.url, question(model="resuming", stream=True))
        assert (seen.status, seen.headers.get(HEADER), seen.error_event) == (200, "big", None)
