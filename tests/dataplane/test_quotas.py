"""Quotas through real Envoy. Three gateways share one real Valkey."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from rigs.client import question
from rigs.engine import (
    GOOD_TOKENS,
    Engine,
    answer_with,
    chat_reply,
    chat_stream,
    chunk,
    empty,
    healthy,
    json_reply,
    stream_reply,
)
from rigs.gateway import gateway
from rigs.processes import wait_until
from rigs.valkey import Valkey

PROMPT_TOKENS = 35
QUOTA = {"name": "teams", "key": {"header": "X-Team"}, "tokens": 1000, "per": "1h", "overrides": {"big": 5000}}
SPEC = {"quotas": [QUOTA]}
ASK = question(max_tokens=65)
TEAM = {"x-team": "sk-swordfish"}
metered = answer_with(GOOD_TOKENS, usage=(PROMPT_TOKENS, 65))


@pytest.fixture(scope="module")
def _fleet(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        valkey = stack.enter_context(Valkey(tmp_path_factory.mktemp("valkey")))
        engines = [stack.enter_context(Engine()) for _ in range(2)]
        env = {"INFERENCEGUARD_QUOTA_STORE_PASSWORD": "sesame", "INFERENCEGUARD_QUOTA_STORE_TIMEOUT_MS": "4000"}
        options = {"flags": ["--quota-store", valkey.url], "env": env}
        yield valkey, engines, [stack.enter_context(gateway(*engines, spec=SPEC, **options)) for _ in range(3)]


class Fleet:
    def __init__(self, valkey, engines, gateways):
        self.valkey, self.engines, self.gateways, self.first = valkey, engines, gateways, gateways[0]

    def play(self, script):
        for engine in self.engines:
            engine.play(script)

    def settled(self):
        wait_until(lambda: self.valkey.total("reserved") == 0, "every reservation to end")
        return self.valkey.total("spent")


@pytest.fixture
def fleet(_fleet):
    fleet = Fleet(*_fleet)
    fleet.first.configure(SPEC)
    fleet.play(metered)
    fleet.valkey.client.flushall()
    return fleet


@pytest.mark.thorough
def test_a_burst_over_three_processors_and_two_guards_never_overspends(fleet):
    other = fleet.gateways[2]
    document = json.loads(other.file.read_text())
    other.file.write_text(json.dumps(document | {"metadata": {"name": "second"}}))
    wait_until(lambda: "Reloaded" in other.program.output(), "the second guard")

    def script(request):
        return answer_with(GOOD_TOKENS, usage=(PROMPT_TOKENS, request.json["seed"]))(request)

    def ask(number):
        request = ASK | {"stream": number % 2 == 0, "seed": 20 + number % 46}
        return fleet.gateways[number % 3].ask(request, headers={"x-team": "big"}).status

    fleet.play(script)
    with ThreadPoolExecutor(200) as pool:
        statuses = list(pool.map(ask, range(200)))
    used = sum(PROMPT_TOKENS + request.json["seed"] for engine in fleet.engines for request in engine.received)
    assert set(statuses) == {200, 429}
    assert statuses.count(200) >= 50
    assert fleet.settled() == used <= 5000
    assert other.metric("inferenceguard_requests_total", guard="default/second") > 0


def test_the_sdk_sees_a_rate_limit_and_no_key_is_stored_or_shown(fleet):
    remaining = [fleet.first.ask(ASK, headers=TEAM).headers["x-ratelimit-remaining-tokens"] for _ in range(10)]
    assert fleet.settled() == 1000
    assert (remaining[0], remaining[-1]) == ("900", "0")
    client = openai.OpenAI(base_url=f"{fleet.first.url}/v1", api_key="k", default_headers=TEAM, max_retries=0)
    with client, pytest.raises(openai.RateLimitError) as raised:
        client.chat.completions.create(**ASK)
    headers = raised.value.response.headers
    assert (raised.value.code, headers["x-ratelimit-limit-tokens"]) == ("quota_exceeded", "1000")
    assert 3000 < int(headers["retry-after"]) <= 3600
    assert fleet.first.ask(ASK, headers={"x-team": "another"}).status == 200
    assert "swordfish" not in f"{fleet.valkey.client.keys()}{fleet.first.program.output()}{fleet.first.scrape()}"


def test_anthropics_sdk_raises_and_does_not_sleep_until_the_period_ends(fleet, monkeypatch):
    for _ in range(10):
        fleet.first.ask(ASK, headers=TEAM)
    assert fleet.settled() == 1000
    client = anthropic.Anthropic(base_url=fleet.first.url, api_key="k", default_headers=TEAM)
    monkeypatch.setattr(client, "_sleep_for_retry", lambda **_: pytest.fail("it would have slept"))
    with client, pytest.raises(anthropic.RateLimitError, match="quota_exceeded"):
        client.messages.create(**ASK)


def test_a_request_that_can_never_fit_gets_a_400(fleet):
    seen = fleet.first.ask(question(max_tokens=2000), headers=TEAM)
    assert (seen.status, seen.code) == (400, "quota_exceeded")
    assert "can never fit" in seen.json["error"]["message"]


def test_failed_attempts_are_free(fleet):
    for script in (
        empty,
        json_reply({"error": "boom"}, 500),
        stream_reply([chunk({"role": "assistant"})], then="reset"),
    ):
        fleet.play(script)
        assert fleet.first.ask(ASK, headers=TEAM).status >= 500
        assert fleet.settled() == 0
    fleet.engines[0].play(answer_with([], "length", usage=(PROMPT_TOKENS, 65)))
    fleet.engines[1].play(metered)
    assert [fleet.first.ask(ASK, headers=TEAM).status for _ in range(2)] == [200, 200]
    assert (fleet.settled(), len(fleet.engines[0].received) > 0) == (200, True)


def test_replicas_that_hang_up_faster_than_the_processor_reads_are_free(fleet):
    fleet.play(stream_reply([chunk({"role": "assistant"})], then="reset", gap_seconds=0))
    with ThreadPoolExecutor(20) as pool:
        codes = set(pool.map(lambda team: fleet.first.ask(ASK, headers={"x-team": str(team)}).code, range(200)))
    assert (codes, fleet.settled()) == ({"incomplete_response"}, 0)


@pytest.mark.parametrize("spec", [SPEC, SPEC | {"responses": {"watch": "FirstOutput"}}], ids=["whole", "first"])
def test_a_stream_with_no_usage_is_charged_on_our_own_count_and_not_altered(fleet, spec):
    fleet.first.configure(spec)
    fleet.play(healthy)
    request = question(stream=True)
    fleet.first.ask(request, headers=TEAM)
    assert fleet.settled() == PROMPT_TOKENS + len(GOOD_TOKENS)
    assert [received.json for engine in fleet.engines for received in engine.received] == [request]


def test_text_that_comes_in_one_piece_is_counted_with_the_tokenizer(fleet):
    fleet.play(chat_stream([digits := "3141592653589793238462643383279502884197"]))  # SmolLM2 has a token a digit.
    fleet.first.ask(question(stream=True), headers=TEAM)
    assert fleet.settled() == PROMPT_TOKENS + len(digits)


def test_a_client_that_hangs_up_pays_for_what_it_got(fleet):
    def hang_up(seen):
        if b"sea" in seen.body and seen.body.count(b"data:") > len(GOOD_TOKENS):
            raise ConnectionAbortedError

    reply = chat_stream(GOOD_TOKENS, then="hang")
    del reply.pieces[-2:]
    fleet.play(reply)
    fleet.first.ask(ASK | {"stream": True}, headers=TEAM, on_piece=hang_up)
    assert fleet.settled() == PROMPT_TOKENS + len(GOOD_TOKENS)


def test_a_short_prompt_under_a_large_quota_is_charged_its_count_and_not_its_bound(fleet):
    fleet.first.configure({"quotas": [QUOTA | {"tokens": 10**7}]})
    fleet.play(healthy)
    for _ in range(3):
        assert fleet.first.ask(ASK | {"stream": True}, headers=TEAM).status == 200
    assert fleet.settled() == 3 * (PROMPT_TOKENS + len(GOOD_TOKENS))


def test_a_retry_is_not_refused_for_the_room_that_its_failed_attempt_took(fleet):
    fleet.engines[0].play(empty)
    for team in range(10):
        assert fleet.first.ask(question(max_tokens=900), headers={"x-team": str(team)}).status == 200
    assert (fleet.settled(), len(fleet.engines[0].received) > 0) == (1000, True)


def test_requests_with_no_max_tokens_do_not_lock_a_team_out(fleet):
    together = threading.Barrier(5)
    fleet.play(lambda request: (together.wait(30), metered(request))[1])
    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(lambda _: fleet.first.ask(question(), headers=TEAM).status, range(5))) == [200] * 5
    assert fleet.settled() == 500


def test_a_request_that_we_cannot_read_is_still_charged(fleet):
    fleet.play(chat_reply("Yes.", usage=(PROMPT_TOKENS, 65)))
    assert fleet.first.ask(json.dumps(ASK).encode("utf-16"), headers=TEAM).status == 200
    assert fleet.settled() == 100


def test_observe_only_counts(fleet):
    fleet.first.configure(SPEC | {"mode": "Observe"})
    answers = [fleet.first.ask(ASK, headers=TEAM) for _ in range(12)]
    assert {(seen.status, seen.headers.get("x-ratelimit-limit-tokens")) for seen in answers} == {(200, None)}
    assert fleet.settled() == 1200
    assert fleet.first.metric("inferenceguard_refusals_total", code="quota_exceeded", enforced="false") == 2


def test_a_store_outage_follows_the_failure_policy(fleet):
    opened, closed = fleet.gateways[1], fleet.first
    closed.configure(SPEC | {"failurePolicy": "FailClosed"})
    fleet.valkey.client.client_pause(60_000)
    assert (opened.ask(ASK).status, closed.ask(ASK).code) == (200, "guard_unavailable")
    fleet.valkey.__exit__()
    assert (opened.ask(ASK).status, closed.ask(ASK).code) == (200, "guard_unavailable")
    assert opened.metric("inferenceguard_unjudged_total", stage="quota", reason="store_unavailable") == 2
    fleet.valkey.__enter__()
    for running in fleet.gateways:
        wait_until(lambda: "x-ratelimit-limit-tokens" in running.ask(ASK).headers, "the store")  # noqa: B023
    assert fleet.settled() == 300


@pytest.mark.thorough
def test_a_processor_killed_in_mid_stream_leaves_no_budget_locked(fleet):
    arrived, whole = threading.Event(), question(max_tokens=1000 - PROMPT_TOKENS, stream=True)
    reply = chat_stream([*GOOD_TOKENS, lambda: arrived.wait(30), fleet.first.processor().kill, *GOOD_TOKENS])
    fleet.play(reply)
    assert fleet.first.ask(whole, headers=TEAM, on_piece=lambda _: arrived.set()).body == reply.body
    fleet.play(metered)
    assert fleet.gateways[1].ask(whole, headers=TEAM).status == 429
    wait_until(lambda: fleet.gateways[1].ask(whole, headers=TEAM).status == 200, "the lease to lapse")


@pytest.mark.spec({"quotas": [QUOTA | {"name": "local", "tokens": 300, "onMissingKey": "Reject"}]})
def test_run_needs_no_store(single):
    single.engines[0].play(metered)
    assert [single.ask(ASK, headers=TEAM).status for _ in range(4)] == [200, 200, 200, 429]
    assert single.ask(ASK).code == "quota_key_missing"
