"""Behind real Envoy, a request is kept from a bad rank or a bad prefill worker. The test plays the operator."""

import json
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from inferenceguard_filters.contract.policy.workers import Workers
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.plan import Picker as PlannedPicker
from inferenceguard_operator.plan import PickerServer
from rigs.attached import attached_processor
from rigs.client import ask, question
from rigs.engine import Engine, chunk, empty, healthy, json_reply, stream_reply
from rigs.guards import plan, serving
from rigs.picker import Choice, Picker
from rigs.processes import wait_until
from rigs.topologies import PREFILLER, RANK, routed

ONE, TWO, QUARANTINED = "127.0.0.11:8000", "127.0.0.12:8000", "127.0.0.13:8000"
"""Prefill workers. They are only ever named."""
RESUME, OBSERVE = {"responses": {"resume": True}}, {"mode": "Observe"}


@pytest.fixture(scope="module")
def _stage():
    with ExitStack() as stack:
        a, b, picker = stack.enter_context(Engine()), stack.enter_context(Engine()), stack.enter_context(Picker())
        asks = PlannedPicker((PickerServer(Address.parse(picker.address), False),), False)

        def ranked(name, engines, ranks, spec=None):
            return plan(name, engines, spec).with_policy(workers=Workers(ranks={a.address: ranks}))

        def paired(name, prefillers, spec=None):
            pods = {ONE: "one", TWO: "two", a.address: "decode"}
            return replace(plan(name, [a], spec), picker=asks).with_policy(
                workers=Workers(prefillers=prefillers), pods=pods
            )

        guards = [
            ranked("sound", [a], (True, True)),
            ranked("limping", [a], (True, False, True)),
            ranked("beside", [a, b], (True, False)),
            ranked("resuming", [a, b], (False, True), RESUME),
            paired("pairs", (ONE, TWO)),
            paired("counted", (ONE, TWO)),
            paired("pairs-resuming", (ONE, TWO), RESUME),
            paired("pairs-observed", (ONE, TWO), OBSERVE),
            paired("one-prefiller", (ONE,)),
            paired("no-roles", None),
        ]
        processor = stack.enter_context(attached_processor())
        urls = stack.enter_context(serving(processor, *guards))
        yield SimpleNamespace(**locals())


@pytest.fixture
def stage(_stage):
    _stage.a.play(healthy), _stage.b.play(healthy)
    return _stage


def got(engine, header):
    return [one.headers.get(header) for one in engine.received]


def outcome_of(stage, request_id):
    def found():
        return [one for report in stage.processor.reports for one in report.outcomes if one.request_id == request_id]

    return wait_until(found, "a report")[0]


def test_while_all_ranks_are_sound_the_engine_chooses_and_a_lone_replica_is_tried_again(stage):
    answers = iter([empty, healthy])
    stage.a.play(lambda request: next(answers)(request))
    assert ask(stage.urls["sound"], question(), headers={RANK: "1"}).status == 200
    assert got(stage.a, RANK) == [None, None]


def test_requests_are_spread_over_the_sound_ranks_and_arrive_unchanged(stage):
    seen = [ask(stage.urls["limping"], question(), headers={"x-request-id": str(n), RANK: "1"}) for n in range(12)]
    assert set(got(stage.a, RANK)) == {"0", "2"}
    assert {one.body for one in seen} == {healthy(stage.a.received[0]).body}


def test_a_request_that_cannot_be_pinned_goes_to_a_replica_with_no_bad_rank(stage):
    stage.b.play(json_reply({"data": [{"index": 0, "embedding": [0.6, 0.8]}]}))
    for _ in range(4):
        assert ask(stage.urls["beside"], {"model": "demo", "input": "tide"}, "/v1/embeddings").status == 200
    assert (len(stage.a.received), got(stage.b, RANK)) == (0, [None] * 4)


def test_each_leg_of_a_resumed_stream_is_pinned_for_its_own_replica(stage):
    stage.a.play(stream_reply([chunk({"role": "assistant"})], then="reset"))
    for _ in range(4):
        assert ask(stage.urls["resuming"], question(stream=True)).status == 200
    assert (set(got(stage.a, RANK)), got(stage.b, RANK)) == ({"1"}, [None] * 4)


@pytest.mark.parametrize(
    ("guard", "picked", "tried"),
    [
        ("pairs", TWO, [TWO]),
        ("pairs", ONE, [ONE, TWO]),
        ("pairs-resuming", ONE, [ONE, TWO]),
        pytest.param("one-prefiller", ONE, [ONE, None], id="the-decode-worker-reads-the-prompt-itself"),
        pytest.param("one-prefiller", QUARANTINED, [ONE, None], id="a-stale-choice-is-replaced"),
        pytest.param("no-roles", QUARANTINED, [QUARANTINED], id="a-worker-of-another-backend-is-left-alone"),
        ("pairs-observed", QUARANTINED, [QUARANTINED]),
    ],
)
def test_the_pickers_prefill_worker_is_kept_until_it_fails(stage, guard, picked, tried):
    stage.picker.play(Choice([stage.a], {PREFILLER: picked}))
    stage.a.play(lambda request: (empty if request.headers.get(PREFILLER) == ONE else healthy)(request))
    seen = ask(stage.urls[guard], question(stream=True))
    assert (seen.status, b" moon" in seen.body, got(stage.a, PREFILLER)) == (200, True, tried)


def test_the_picker_is_offered_prefill_workers_and_a_fault_records_both_of_its_workers(stage):
    stage.picker.play(Choice([stage.a], {PREFILLER: TWO}))
    stage.a.play(lambda request: (empty if request.headers.get(PREFILLER) == TWO else healthy)(request))
    assert ask(stage.urls["pairs"], question(), headers={"x-request-id": "both"}).status == 200
    assert sorted(stage.picker.asked[0].offered) == sorted([stage.a.address, ONE, TWO])
    outcome = outcome_of(stage, "both")
    assert (outcome.replica, outcome.prefill) == (stage.a.address, TWO)
    (line,) = [json.loads(line) for line in stage.processor.program.output().splitlines() if '"both"' in line]
    assert (line["pod"], line["prefill"]) == ("decode", "two")


def test_a_prefill_worker_is_credited_with_each_first_attempt_whose_prompt_it_read(stage):
    def asked():
        traffic = [one for report in stage.processor.reports for one in report.traffic if one.guard.endswith("counted")]
        tables = [(prefill, traits["asked"]) for one in traffic for prefill, traits in one.prefills.items()]
        return sorted(prefill for prefill, table in tables for row in table.values() for _ in row)

    stage.a.play(lambda request: (empty if request.headers.get(PREFILLER) == TWO else healthy)(request))
    for picked in (TWO, ONE, ONE):
        stage.picker.play(Choice([stage.a], {PREFILLER: picked}))
        assert ask(stage.urls["counted"], question()).status == 200
    wait_until(lambda: len(asked()) >= 3, "the reports")
    assert (asked(), got(stage.a, PREFILLER)) == ([ONE, ONE, TWO], [TWO, ONE, ONE, ONE])


def test_a_fault_records_the_worker_that_a_router_names(stage):
    stage.a.play(routed(empty, "http://worker-3:8000"))
    assert ask(stage.urls["sound"], question(), headers={"x-request-id": "relayed"}).status == 502
    assert outcome_of(stage, "relayed").worker == "http://worker-3:8000"
