"""The processor's side of a spot check, with no Envoy."""

import json
import math
import random

import pytest

from inferenceguard_filters.contract.policy import sampling
from inferenceguard_filters.contract.policy.health import Kin, SpotCheckPolicy
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_filters.contract.spot_results import SkippedError
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.update import Delta, Update, Usage
from inferenceguard_filters.engine_client import EngineClient
from inferenceguard_filters.engines.scoring import CANDIDATES, SCORING, TokenOdds
from inferenceguard_filters.spot_checks.ration import Ration, chance
from inferenceguard_filters.spot_checks.scorer import Scorer
from inferenceguard_filters.spot_checks.subject import subject_of
from inferenceguard_filters.spot_checks.surprise import FAR_BEYOND, UNLIKELY, surprise_of
from inferenceguard_operator.discovery.pod import engine_settings
from rigs.client import question
from rigs.engine import Reply
from rigs.scoring import ScoringReplica, vllm_reply

VLLM, SGLANG = ModelPolicy(engine=Engine.VLLM), ModelPolicy(engine=Engine.SGLANG, adapters=("tuned",))
IMAGE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]


def answer_of(usage=None, **delta):
    answer = Answer()
    answer.apply(Update(deltas=[Delta(0, **(delta or {"text": "The moon pulls."}))], usage=usage))
    return answer


def subject(body, answer=None, model=VLLM, api="chat", defaults=None):
    return subject_of(model, defaults or {}, api, json.dumps(body).encode(), answer or answer_of())


@pytest.mark.parametrize(
    ("body", "options", "why"),
    [
        (question(IMAGE), {}, "media"),
        (question(response_format={"type": "json_object"}), {}, "grammar"),
        (question(guided_regex="a+"), {}, "grammar"),
        (question(tool_choice="required"), {}, "grammar"),
        (question(logit_bias={"1": 5}), {}, "penalty"),
        (question(presence_penalty=0.5), {}, "penalty"),
        (question(), {"defaults": {"repetition_penalty": 1.1}}, "penalty"),
        (question(bad_words=["moon"]), {}, "other_option"),
        (question(temperature="0"), {}, "other_option"),
        (question(chat_template_kwargs={"chat_template": "{{ 1 }}"}), {}, "other_option"),
        (question(model="tuned"), {"model": SGLANG}, "other_option"),
        ({"prompt": ["One", "Two"]}, {"api": "completions"}, "unknown_prompt"),
        ({"input": "Why?", "instructions": "Be brief."}, {"api": "responses", "model": SGLANG}, "unknown_prompt"),
        (question(include_reasoning=False), {}, "hidden_reasoning"),
        (question(), {"answer": answer_of(Usage(reasoning_tokens=9))}, "hidden_reasoning"),
        (question(), {"answer": answer_of(text=" ")}, "no_text"),
    ],
)
def test_what_cannot_be_scored_soundly_is_skipped(body, options, why):
    with pytest.raises(SkippedError) as skipped:
        subject(body, **options)
    assert skipped.value.why == why


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("chat", question(frequency_penalty=0, logit_bias=None, user="ada", stop=["."], seed=1, stream=True)),
        ("completions", {"model": "demo", "prompt": "Why do tides change?", "max_tokens": 9}),
        ("responses", {"model": "demo", "input": "Why do tides change?", "store": False}),
        ("messages", question(system="Be brief.", max_tokens=9)),
    ],
)
def test_an_ordinary_request_is_scored_on_each_api(api, body):
    found = subject(body, api=api)
    assert (found.start, found.prompt[0], found.model) == ("The moon pulls.", "/tokenize", {"model": "demo"})
    assert "Why do tides change?" in str(found.prompt[1])
    assert "tides" not in repr(found)


def test_the_reasoning_is_scored_where_there_is_some():
    found = subject(question(), answer_of(reasoning="Let me see.", text="The moon."))
    assert (found.start, found.is_reasoning) == ("Let me see.", True)


def test_the_requests_settings_come_before_the_engines_defaults():
    found = subject(question(top_p=0.5, repetition_penalty=1), defaults={"temperature": 0.6, "repetition_penalty": 1.1})
    assert found.settings == sampling.PLAIN | {"temperature": 0.6, "top_p": 0.5}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], None),
        (["--generation-config", "vllm"], sampling.PLAIN),
        (["--override-generation-config", '{"temperature": 0.2, "max_new_tokens": 9}'], {"temperature": 0.2}),
    ],
)
def test_vllms_flags_change_its_defaults(flags, expected):
    assert engine_settings({"containers": [{"command": ["vllm", "serve", "m", *flags]}]}).sampling_flags == expected


@pytest.mark.parametrize(("stated", "is_prompt"), [(None, True), (100, True), (98, False), (130, False), (50, True)])
def test_a_prompt_that_we_rebuilt_otherwise_is_not_scored_but_a_lost_half_is(stated, is_prompt):
    assert subject(question(), answer_of(Usage(prompt_tokens=stated))).is_prompt(100) is is_prompt


@pytest.mark.parametrize("text", ["x", '}},{"7":{"logprob"', "]}"])
def test_the_end_of_vllms_reply_is_enough_whatever_its_tokens_spell(text):
    reply = vllm_reply([{token: -1.0 * token, 99: -0.5} for token in range(1, 9)], text)
    read = SCORING[Engine.VLLM].odds
    assert [one[:2] for one in read(reply[len(reply) // 2 :], [7, 8])] == [(-7, [-0.5, -7]), (-8, [-0.5, -8])]
    assert [read(reply, [6, 7]), read(reply[:-80], [7, 8]), read(reply.replace(b"-8.0", b"NaN"), [7, 8])] == [None] * 3


def written(chance, settings, tokens=48, by=None):
    """A model with 400 words, whose certainty varies. `by` writes with the probabilities of other words."""
    odds = []
    for _ in range(tokens):
        steepness = chance.choice((1.2, 2, 4))
        weights = [(rank + 1) ** -steepness for rank in range(400)]
        total = sum(weights)
        logs = [math.log(weight / total) for weight in weights]
        heat, kept = settings["temperature"], int(settings["top_k"]) or 400
        rank = chance.choices(range(kept), [one ** (1 / heat) for one in weights[:kept]])[0] if heat else 0
        odds.append(TokenOdds(logs[by(rank) if by else rank], logs[:CANDIDATES]))
    return odds


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"temperature": 0.7, "top_k": 5}, {}, {"temperature": 1.5}])
def test_sound_answers_share_one_scale(settings):
    chance, settings = random.Random(0), sampling.PLAIN | settings
    assert max(surprise_of(written(chance, settings, 16), settings) for _ in range(15)) < UNLIKELY


@pytest.mark.parametrize("temperature", [0, 0.7, 1])
def test_a_bad_start_is_not_hidden_by_what_follows(temperature):
    chance, settings = random.Random(0), sampling.PLAIN | {"temperature": temperature}
    odds = written(chance, settings, 12, by=lambda _: 399) + written(chance, settings)
    assert surprise_of(odds, settings) > FAR_BEYOND


def rules(suspects=()):
    kin = Kin(replicas=tuple("abcdefgh"))
    return SpotCheckPolicy(share=0.01, tokens_per_minute=600, max_prompt_tokens=99, revisions=(kin,), suspects=suspects)


def test_a_suspect_gets_half_of_the_checks_and_the_share_stays():
    chances = [chance(rules(("a",)), one) for one in "abcdefgh"]
    assert (chances[0], sum(chances), chance(rules(), "a")) == pytest.approx((0.04, 0.08, 0.01))


def test_tokens_are_bounded_by_the_minute_and_a_suspects_go_first():
    ration, spent = Ration(), 0
    for second in range(600):
        if ration.has_tokens(rules(), second, for_suspect=False):
            ration.spend(100)
            spent += 100
    assert 6000 <= spent <= 6000 + 600 + 100
    assert [ration.has_tokens(rules(("a",)), 615, for_suspect=one) for one in (True, False)] == [True, False]


@pytest.mark.parametrize(
    ("kind", "ranks", "header", "field"),
    [
        (Engine.VLLM, (False, True), "1", None),
        (Engine.SGLANG, (False, True), "1", 1),
        (Engine.SGLANG, (True, True), None, None),
    ],
)
async def test_a_port_with_a_bad_rank_is_asked_on_a_sound_one(kind, ranks, header, field):
    with ScoringReplica() as replica:
        await Scorer(EngineClient(replica.address), SCORING[kind], {}, ranks).odds([1, 2], [3, 4])
    (asked,) = replica.probes
    assert (asked.headers.get("x-data-parallel-rank"), asked.json.get("routed_dp_rank")) == (header, field)


@pytest.mark.parametrize(("ranks", "has_a_queue"), [((False, True), False), ((True, False), True), ((), True)])
async def test_the_queue_of_a_rank_that_is_out_stops_no_check(ranks, has_a_queue):
    page = b'vllm:num_requests_waiting{engine="0"} 3.0\nvllm:num_requests_waiting{engine="1"} 0.0\n'
    with ScoringReplica() as replica:
        replica.pages["/metrics"] = Reply([page], "text/plain")
        assert await Scorer(EngineClient(replica.address), SCORING[Engine.VLLM], {}, ranks).has_a_queue() is has_a_queue
