"""A processor that is filling up judges in larger pieces, and one that sheds charges about what was used."""

import contextlib
import http.client
import json
import zlib

import pytest

from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_operator.plan import plan_for
from inferenceguard_operator.spec import Guard
from rigs.attached import GUARD, attached_processor
from rigs.client import CHAT, question
from rigs.engine import Engine, Reply, chat_reply, chat_stream, chunk, json_reply, stream_reply
from rigs.foreign_envoy import foreign_gateway, serving
from rigs.gateway import Gateway, gateway, guard_document, merged
from rigs.pressure import Pressure
from rigs.processes import wait_until

PROMPT_TOKENS = 35
CHARGED = "inferenceguard_quota_tokens_total"
QUOTA = {"name": "teams", "key": {"header": "x-team"}, "tokens": 10**7, "per": "1h", "overrides": {"small": 4000}}
SPEC = {"quotas": [QUOTA], "responses": {"retries": 0}}
RESUME = {"responses": {"resume": True}}
STREAM = question(stream=True, max_tokens=3000)
_WORDS = "the moon pulls on sea and tide turns twice a day while boats rest near old wall".split()  # noqa: SIM905
TOKENS = [" " + _WORDS[zlib.crc32(b"%d" % number) % len(_WORDS)] for number in range(300)]
"""Each is one token to the tokenizer."""


@pytest.fixture(scope="module")
def _running(tmp_path_factory):
    pressure, engine = (
        Pressure(tmp_path_factory.mktemp("pressure")),
        Engine(models=[{"id": "demo", "owned_by": "vllm"}]),
    )
    engine.pages["/version"] = json_reply({"version": "0.32.0"})
    with engine, gateway(engine, spec=SPEC, flags=("--workers", "2"), env=pressure.env) as running:
        running.engine, running.pressure = engine, pressure
        yield running
        assert running.failed_open() == 0


@pytest.fixture
def running(_running):
    _running.configure(SPEC)
    return _running


def interval_asked(running, request=STREAM):
    running.engine.play(reply := chat_stream(TOKENS[:40]))
    assert running.ask(request).body == reply.body
    received = running.engine.received[-1].json
    assert received | {"stream_interval": None} == request | {"stream_interval": None}
    return received.get("stream_interval")


def test_only_a_filling_worker_that_enforces_asks_for_larger_chunks_and_a_callers_own_setting_wins(running):
    assert [interval_asked(running) for _ in range(4)] == [None] * 4
    with running.pressure.filling():
        wait_until(lambda: interval_asked(running), "a worker that has timed the replica", 20)
        assert running.metric("inferenceguard_batched_total", by="engine") == 1
        assert [interval_asked(running, STREAM | {"stream_interval": 1}) for _ in range(4)] == [1] * 4
        for spec in ({"mode": "Observe"}, RESUME):
            running.configure(merged(SPEC, spec))
            assert [interval_asked(running) for _ in range(4)] == [None] * 4


def test_the_proxy_gathers_tokens_and_loses_none_before_a_hang_up(running):
    running.configure(merged(SPEC, RESUME))
    with running.pressure.filling():
        running.engine.play(reply := chat_stream(TOKENS[:60], gap_seconds=0.005))
        reads = []
        assert running.ask(STREAM, on_piece=reads.append).body == reply.body
        assert len(reads) < 30
        for ending in ("reset", "close"):
            running.engine.play(broken := stream_reply(reply.pieces[:30], gap_seconds=0.005, then=ending))
            seen = running.ask(STREAM)
            assert seen.body.startswith(broken.body)
            assert seen.error_event["error"]["code"] == "incomplete_response"


@contextlib.contextmanager
def charge_of(running, tokens, within):
    """Every earlier request has been settled, and then the one inside is."""

    def unsettled():
        asked, *done = (
            running.metric(f"inferenceguard_{name}_total") for name in ("requests", "refusals", "team_requests")
        )
        return asked - sum(done)

    wait_until(lambda: not unsettled(), "earlier charges", 20)
    before = running.metric(CHARGED)
    yield
    wait_until(lambda: not unsettled(), "the charge", 20)
    assert running.metric(CHARGED) - before - PROMPT_TOKENS == pytest.approx(tokens, rel=within)


@pytest.mark.parametrize("spec", [{}, {"mode": "Observe"}, RESUME], ids=str)
def test_a_shed_stream_is_charged_about_what_it_used(running, spec):
    running.configure(merged(SPEC, spec))
    shed = running.metric("inferenceguard_unjudged_total", reason="overload")
    running.engine.play(reply := chat_stream(TOKENS, gap_seconds=0.003))
    with charge_of(running, len(TOKENS), within=0.05), running.pressure.shedding():
        assert running.ask(STREAM).body == reply.body
    assert running.metric("inferenceguard_unjudged_total", reason="overload") == shed + 1


def test_a_shed_stream_keeps_its_reservation_and_a_caller_who_leaves_it_pays_for_what_came(running):
    def left():
        refused = running.ask(question(max_tokens=3000), headers={"x-team": "small"})
        return refused.status, int(refused.headers["x-ratelimit-remaining-tokens"])

    shed = running.metric("inferenceguard_unjudged_total", reason="overload")
    pieces = [chunk({"content": token}) for token in TOKENS[:200]]
    running.engine.play(reply := stream_reply(pieces, then="hang", gap_seconds=0.003))
    before = running.metric(CHARGED)
    connection = http.client.HTTPConnection(running.url.removeprefix("http://"), timeout=60)
    with running.pressure.shedding(), contextlib.closing(connection):
        connection.request("POST", CHAT, json.dumps(STREAM), {"x-team": "small"})
        assert connection.getresponse().read(len(reply.body)) == reply.body
        wait_until(lambda: running.metric("inferenceguard_unjudged_total", reason="overload") > shed, "the shedding")
        assert left() == (429, 4000 - 3000 - PROMPT_TOKENS)
    charged = wait_until(lambda: running.metric(CHARGED) - before, "the charge")
    assert charged - PROMPT_TOKENS == pytest.approx(200, rel=0.05)


@pytest.mark.parametrize("encoding", ["compress", "x-gzip"], ids=["an-unknown-encoding", "a-wrong-label"])
@pytest.mark.parametrize("stream", [True, False])
def test_an_answer_that_cannot_be_decoded_is_charged_by_its_size(running, encoding, stream):
    packer = zlib.compressobj(wbits=-15)
    plain = chat_stream(TOKENS).pieces if stream else chat_reply("".join(TOKENS)).pieces
    pieces = [packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH) for piece in plain]
    kind = "text/event-stream" if stream else "application/json"
    running.engine.play(Reply(pieces, kind, chunked=stream, gap_seconds=0, headers={"content-encoding": encoding}))
    with charge_of(running, len(TOKENS), within=0.5):
        assert running.ask(STREAM | {"stream": stream}).status == 200


@pytest.mark.thorough
def test_on_another_gateway_chunks_are_larger_too_and_a_shed_stream_is_charged_the_usual_length(tmp_path, monkeypatch):
    pressure = Pressure(tmp_path)
    for name, value in pressure.env.items():
        monkeypatch.setenv(name, value)
    with attached_processor() as processor, Engine() as engine:
        foreign = foreign_gateway("istio", processor.address, [engine.address], fail_closed=True)
        learned = ModelPolicy(engine="vLLM", engine_version="0.32.0")
        policy = plan_for(Guard.model_validate(guard_document(SPEC)), learned, [engine.address]).policy
        processor.publish([policy.model_copy(update={"name": GUARD, "routes": tuple(foreign.route_patterns)})])
        with serving(foreign) as url:
            theirs = Gateway(url, f"http://{processor.metrics}/metrics", None, None)
            theirs.engine = engine
            engine.play(reply := chat_stream(TOKENS, usage=(PROMPT_TOKENS, len(TOKENS)), gap_seconds=0.003))
            assert theirs.ask(STREAM).body == reply.body
            with charge_of(theirs, len(TOKENS), within=0.05), pressure.shedding():
                assert theirs.ask(STREAM).body == reply.body
            assert theirs.metric("inferenceguard_unjudged_total", reason="overload") == 1
            with pressure.filling():
                assert interval_asked(theirs) > 1
