"""What a guard in Observe shows of its traffic, through real Envoy."""

import hashlib
import json
from urllib.parse import urlsplit

import pytest

from inferenceguard_cli.main import main
from rigs.client import question
from rigs.engine import GOOD_TOKENS, Engine, answer_with, empty
from rigs.gateway import gateway
from rigs.processes import wait_until

KEY = "sk-marzipan"
HASHED = "sha256:" + hashlib.sha256(KEY.encode()).hexdigest()[:12]
CALLER = {"x-team": "search", "x-user": KEY, "authorization": f"Bearer {KEY}"}
TEAMS = {"teams": "search", "users": HASHED, "keys": HASHED}
KEYS = {
    "teams": {"header": "x-team", "secret": False},
    "users": {"header": "x-user"},
    "keys": {"header": "Authorization", "secret": False},
}
QUOTAS = [{"name": name, "key": key, "tokens": 10**9, "per": "1h"} for name, key in KEYS.items()]
OBSERVE = {"mode": "Observe", "quotas": QUOTAS}
LOOP = answer_with(["!"] * 300, "length", usage=(30, 300))


@pytest.fixture(scope="module")
def guarded():
    with Engine() as engine, gateway(engine, spec=OBSERVE) as running:
        running.engine = engine
        yield running


def line_for(guarded, script, request):
    guarded.engine.play(script)
    request_id = guarded.ask(request, headers=CALLER).headers["x-request-id"]
    return wait_until(
        lambda: next((one for one in guarded.log_lines() if one.get("request_id") == request_id), None), "the line"
    )


def test_a_faults_line_has_what_is_needed_to_judge_it_and_no_text(guarded):
    line = line_for(guarded, LOOP, question(max_tokens=300))
    wanted = {"code": "token_loop", "model": "demo", "api": "chat", "teams": TEAMS, "finish_reason": "length"}
    wanted |= {"max_tokens": 300, "prompt_tokens": 30, "completion_tokens": 300, "stream": False}
    assert {name: line.get(name) for name in wanted} == wanted
    assert line["measured"] == {"text_chars": 300, "reasoning_chars": 0, "tool_calls": 0, "pieces": 1, "unit_chars": 1}
    assert line["seconds"] > 0
    assert "!!!" not in guarded.program.output()
    assert KEY not in guarded.program.output()


def test_a_refusals_line_names_the_caller(guarded):
    line = line_for(guarded, answer_with(GOOD_TOKENS), question("tide " * 5000))
    assert (line["code"], line["teams"]) == ("context_length_exceeded", TEAMS)


def test_a_guard_can_ask_for_excerpts(guarded):
    guarded.configure(OBSERVE | {"responses": {"logExcerpts": True}})
    try:
        assert line_for(guarded, LOOP, question(max_tokens=300))["excerpt"] == "!" * 200
        assert "excerpt" not in line_for(guarded, empty, question())
    finally:
        guarded.configure(OBSERVE)


def test_usage_is_counted_by_team_and_no_secret_is_a_label(guarded):
    guarded.engine.play(answer_with(GOOD_TOKENS, usage=(30, 7)))
    for team in ("ads", "ads", 'not "plain"'):
        guarded.ask(question(), headers=CALLER | {"x-team": team})
    wait_until(lambda: guarded.metric("inferenceguard_team_tokens_total", team="ads") == 74, "the charges")
    assert guarded.metric("inferenceguard_team_requests_total", team="ads") == 2
    assert guarded.metric("inferenceguard_team_tokens_total", quota="keys", team=HASHED) >= 74
    assert not [text for text in (KEY, "plain") if text in guarded.scrape()]


def test_the_report_says_what_enforce_would_have_changed(guarded, capsys):
    def report():
        assert main(["report", "--metrics", urlsplit(guarded.metrics_url).netloc, "-o", "json"]) == 0
        whole = json.loads(capsys.readouterr().out)
        (guard,) = whole["guards"]
        assert len(whole["started"]) == 1
        empties = guard["faults"].get("empty_response", {}).get(guarded.engine.address, 0)
        return guard["requests"], empties, guard["refusals"].get("context_length_exceeded", 0), guard["enforced"]

    before = report()
    line_for(guarded, empty, question())
    line_for(guarded, empty, question(stream=True))
    line_for(guarded, answer_with(GOOD_TOKENS), question("tide " * 5000))
    assert [now - then for now, then in zip(report(), before, strict=True)] == [3, 2, 1, 0]


def test_the_report_refuses_an_address_that_is_not_the_metrics_one(guarded, capsys):
    assert main(["report", "--metrics", urlsplit(guarded.url).netloc]) == 1
    assert "Give --metrics the address" in capsys.readouterr().err
