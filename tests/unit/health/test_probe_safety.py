"""A probe that can crash an engine costs a revision one replica at most."""

import asyncio

import pytest

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.contract.reports import Fate, Report, Traffic
from inferenceguard_filters.engine_client import EngineClient
from inferenceguard_operator.discovery import discover_model, engine_settings
from inferenceguard_operator.health import Monitor
from inferenceguard_operator.health.results import TIMED_OUT, UNREACHABLE, of_status
from inferenceguard_operator.health.samples import Missing, Sample, take
from inferenceguard_operator.spec.health import Health
from rigs import replicas
from rigs.engine import Reply, json_reply
from rigs.rollouts import Rollout, group_at

SAMPLE = Sample(odds=[{"yes": 0.3, "no": 0.7}] * 12)
DEATHS = {
    "unreachable": lambda rollout: rollout.answers.update(a1=lambda _: UNREACHABLE),
    "500": lambda rollout: rollout.answers.update(a1=lambda _: of_status(500)),
    "unready": lambda rollout: rollout.change("a1", endpoints=()),
    "recreated": lambda rollout: rollout.remove("a1").add("a4"),
}


def fleet(*names, sample=SAMPLE, **health):
    return Rollout(*names, gated=False, samples={"a": sample, "b": SAMPLE}, **health)


def test_the_others_wait_until_the_first_has_survived():
    rollout = fleet("a1", "a2", "a3")
    assert (rollout.wait(65).rounds, rollout.wait(15).rounds) == (1, 3)


@pytest.mark.parametrize("sample", [SAMPLE, Missing.UNSUPPORTED, Missing.FOR_NOW], ids=["answered", "500", "silent"])
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("death", DEATHS)
def test_a_death_stops_the_probe_for_that_revision_only(death, restarts, sample):
    rollout = fleet("a1", "a2", "a3", sample=sample).wait(65)
    DEATHS[death](rollout.restart_the_operator() if restarts else rollout)
    rollout.wait(20).answers.clear()
    assert (rollout.restart_the_operator().wait(7200, 30).rounds, len(rollout.told("ProbeStopped"))) == (1, 1)
    assert "Agreement is not checked on the revision a, because a replica failed" in rollout.condition["message"]
    assert rollout.add("b1").wait(100).rounds == 2


def kill(rollout, *replicas):
    """As the processors report one request that was open at each of these deaths."""
    died = (Fate(guard="g", request="x", replica=one, at=rollout.now, died_after_seconds=1) for one in replicas)
    rollout.pool.caller_crashes.note(list(died), rollout.now)


@pytest.mark.parametrize("death", DEATHS)
@pytest.mark.parametrize(
    ("killed", "seconds_ago", "is_stopped"),
    [
        pytest.param(("a1", "a2"), 0, False, id="by-a-request-that-kills-another"),
        pytest.param(("a1",), 0, True, id="a-request-was-only-open"),
        pytest.param(("a2", "a3"), 0, True, id="it-killed-others"),
        pytest.param(("a1", "a2"), 63, True, id="it-did-so-earlier"),
    ],
)
def test_a_death_by_a_callers_request_stops_nothing(death, killed, seconds_ago, is_stopped):
    rollout = fleet("a1", "a2", "a3").wait(65 - seconds_ago)
    kill(rollout, *killed)
    DEATHS[death](rollout.wait(seconds_ago))
    rollout.wait(20).answers.clear()
    assert (len(rollout.wait(200).told("ProbeStopped")), rollout.rounds == 1) == (is_stopped, is_stopped)


def test_a_stop_is_lifted_when_a_request_is_sent_again_and_kills_a_second_group():
    rollout = fleet("a1", "a2", "a3").wait(65)
    kill(rollout, "a1")
    DEATHS["recreated"](rollout)
    assert (len(rollout.wait(120).told("ProbeStopped")), rollout.rounds) == (1, 1)
    kill(rollout, "a2")
    assert rollout.wait(100).rounds == 4
    assert "died of a caller's request" in rollout.told("Recovered")[0]


def test_a_dropped_connection_stops_it_at_any_time_until_the_revision_is_accepted():
    rollout = fleet("a1", "a2").wait(100)
    rollout.samples["a"] = Missing.DROPPED
    assert rollout.wait(3600, 5).rounds == 3
    rollout.samples["a"] = SAMPLE
    assert rollout.change("a1", acceptance="again").wait(100).rounds == 5


def test_a_revision_that_is_not_probed_is_not_held_for_that():
    rollout = Rollout("a1", samples={"a": SAMPLE, "b": Missing.DROPPED}, agreement="Enforce").wait(100)
    assert rollout.add("b1", "b2").wait(5).ready == "a1 b1 b2"


def test_the_first_try_is_not_made_on_a_group_that_already_keeps_its_callers_waiting():
    rollout = fleet("a1", "a2")
    rollout.answers["a1"] = lambda _: TIMED_OUT
    rollout.pool.note_traffic("node", Traffic(guard="g", replica="a1", in_flight=1), rollout.now)
    assert (rollout.wait(200).ready, rollout.told("ProbeStopped")) == ("a2", [])


def test_a_lone_group_that_speculates_waits_for_a_peer():
    rollout = fleet("a1")
    rollout.pool.speculates = True
    assert (rollout.wait(3600, 10).rounds, "speculative decoding" in rollout.condition["message"]) == (0, True)
    assert rollout.add("a2").wait(200).rounds == 2


def test_observe_asks_for_no_logprobs():
    rollout = fleet("a1", "a2")
    rollout.enforce = False
    assert rollout.configure().wait(3600, 10).rounds == 0
    assert "Agreement is not checked, because the mode is Observe" in rollout.condition["message"]


@pytest.mark.parametrize(
    ("command", "variables", "speculates"),
    [
        ("vllm serve m --speculative-config {}", [], True),
        ("vllm serve m -sc {}", [], True),
        ("sglang serve --speculative-algorithm NGRAM", [], True),
        ("llama-server -md small.gguf", [], True),
        ("llama-server", ["LLAMA_ARG_SPEC_TYPE"], True),
        ("text-generation-launcher --speculate 2", [], True),
        ("djl-serving", ["OPTION_SPECULATIVE_DRAFT_MODEL"], True),
        ("vllm serve org/draft-writer", [], False),
        ("llama-server --special", [], False),
    ],
)
def test_speculation_is_read_from_the_pod(command, variables, speculates):
    container = {"command": command.split(), "env": [{"name": name, "value": "x"} for name in variables]}
    assert engine_settings({"containers": [container]}).speculates is speculates


async def test_or_from_the_metrics_of_any_replica():
    with replicas.Replica() as plain, replicas.Replica() as other:
        for replica in (plain, other):
            replica.pages["/v1/models"] = json_reply({"data": [{"id": "demo", "owned_by": "vllm"}]})
        other.pages["/metrics"] = Reply([b"vllm:spec_decode_num_drafts_total 0\n"])
        assert not (await discover_model([plain.address], Access())).model.speculates
        assert (await discover_model([plain.address, other.address], Access())).model.speculates


async def test_vllm_with_mistrals_tokenizer_gives_a_sample():
    def mistral(request):
        if "chat_template_kwargs" in request.json:
            return json_reply({"error": {"message": "chat_template is not supported for Mistral tokenizers."}}, 400)
        top = [{"token": "Yes", "logprob": -1}, {"token": "No", "logprob": -2}]
        return json_reply({"choices": [{"logprobs": {"content": [{"top_logprobs": top}]}}]})

    with replicas.Replica(mistral) as replica:
        sample = await take(EngineClient(replica.address, timeout_seconds=60), ModelPolicy(engine="vLLM"), False)
    assert [len(odds) for odds in sample.odds] == [2] * 12


def test_the_monitor_hears_of_callers_crashes_under_any_guard():
    monitor = Monitor(clock=lambda: 1000)
    monitor.watch(Policy(name="g"), Health(), [group_at("a1")])
    died = [Fate(guard="other", request="x", replica=one, at=1000, died_after_seconds=1) for one in ("a1", "b1")]
    monitor.note(Report(node="n", policy_version="", fates=died))
    assert monitor._guards["g"].pool.caller_crashes.explain(["a1"], 1000)


async def test_the_monitor_crashes_one_replica_of_three():
    crashes, events, monitor = [], asyncio.Queue(), Monitor()

    def fragile(request):
        if not request.json.get("logprobs"):
            return replicas.healthy(request)
        crashes.append(request)
        return Reply([b"{"], chunked=True, then="reset")

    monitor.on_event = lambda _, event: events.put_nowait(event.reason)
    with replicas.Replica(fragile) as one, replicas.Replica(fragile) as two, replicas.Replica(fragile) as three:
        groups = [group_at(each.address) for each in (one, two, three)]
        monitor.watch(Policy(name="g"), Health(interval="200ms", canaries=[{"name": "answer"}]), groups)
        running = asyncio.create_task(monitor.run())
        try:
            assert await asyncio.wait_for(events.get(), 120) == "ProbeStopped"
            await asyncio.sleep(1)
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
    assert len(crashes) == 1
