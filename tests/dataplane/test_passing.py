"""A good answer arrives byte for byte, and a request that we cannot read reaches the engine as it was."""

import json
import threading
import time

import pytest

from rigs.client import CHAT, question
from rigs.engine import Reply, chat_reply, chat_stream, chunk, json_reply, stream_reply
from rigs.processes import wait_until

STREAM = question(stream=True)


def test_tokens_arrive_while_the_engine_is_still_generating(single):
    arrived = threading.Event()
    waits = []
    reply = chat_stream(["The", " moon", lambda: waits.append(arrived.wait(30)), " pulls."])
    single.engines[0].play(reply)
    seen = single.ask(STREAM, on_piece=lambda seen: b"moon" in seen.body and arrived.set())
    assert (seen.body, waits) == (reply.body, [True])


def test_a_slow_first_token_is_still_judged(single):
    def longer_than_envoys_message_timeout():
        time.sleep(2.5)

    pause = longer_than_envoys_message_timeout
    single.engines[0].play(stream_reply([pause, b": ping\n\n", pause, chunk({}, "length"), b"data: [DONE]\n\n"]))
    assert single.ask(STREAM).code == "empty_response"


def test_a_stream_written_a_few_bytes_at_a_time_is_whole(single):
    body = chat_stream(["Ebbe", " und", " Flut", " 潮汐", " 🌊"]).body
    single.engines[0].play(stream_reply([body[start : start + 7] for start in range(0, len(body), 7)]))
    assert single.ask(STREAM).body == body


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        pytest.param(Reply([b"\x00\x01audio"], "audio/wav"), "unknown_format", id="another-media-type"),
        pytest.param(json_reply({"result": ""}), "unknown_format", id="another-shape"),
        pytest.param(Reply([b"\x1f\x9d"], headers={"content-encoding": "compress"}), "unknown_format", id="lzw"),
        pytest.param(chat_reply("tide " * (2 << 20)), "too_large", id="ten-megabytes"),
    ],
)
def test_what_cannot_be_judged_passes_and_is_counted(single, reply, reason):
    before = single.metric("inferenceguard_unjudged_total", stage="response", reason=reason)
    single.engines[0].play(reply)
    assert single.ask(question()).body == reply.body
    counted = lambda: single.metric("inferenceguard_unjudged_total", stage="response", reason=reason)  # noqa: E731
    wait_until(lambda: counted() == before + 1, "the count")


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(b"not json", id="not-json"),
        pytest.param(b"", id="nothing"),
        pytest.param(b"[1, 2]", id="not-an-object"),
        pytest.param(b'{"messages": 7}', id="wrong-type"),
        pytest.param(b'{"model": "\xff\xfe"', id="not-utf-8"),
        pytest.param(b"[" * 10_000 + b"]" * 10_000, id="deep-arrays"),
        pytest.param(b'{"messages":' * 10_000 + b"1" + b"}" * 10_000, id="deep-objects"),
        pytest.param(b"[" * 2_000_000, id="two-million-levels"),
    ],
)
def test_the_engine_has_the_last_word_on_an_unreadable_request(single, body):
    (engine,), refusal = single.engines, json_reply({"error": "no"}, 422)
    engine.play(refusal)
    seen = single.ask(body)
    assert (seen.status, seen.body, [request.body for request in engine.received]) == (422, refusal.body, [body])


@pytest.mark.parametrize("path", [CHAT + "/", CHAT + "?a=1", "//v1//chat/completions", "/x/../v1/%63hat/completions"])
def test_other_spellings_of_a_path_are_still_guarded(single, path):
    assert single.ask(question(max_tokens=9999), path).code == "context_length_exceeded"


@pytest.mark.spec({"backend": {"extraPaths": ["/tokenize"]}})
@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v1/models", 200),
        ("POST", "/tokenize", 200),
        ("POST", "/v1/load_lora_adapter", 404),
        ("POST", "/sleep", 404),
        ("POST", "/api/pull", 404),
        ("GET", "/metrics", 404),
        ("POST", "/v1/chat/completions/../../../sleep", 404),
    ],
)
def test_only_listed_paths_reach_the_engine(single, method, path, status):
    seen = single.ask(question(), path, method=method)
    assert (seen.status, seen.code) == (status, "path_not_found" if status == 404 else None)
    assert status == 200 or not single.engines[0].received


@pytest.mark.spec({"backend": {"extraPaths": ["/tokenize"]}})
@pytest.mark.parametrize("path", [CHAT, "/tokenize"])
@pytest.mark.parametrize("mib", [32, 64])
def test_a_request_over_the_size_limit_gets_a_413(single, path, mib):
    body = json.dumps(question(metadata="x" * (mib << 20))).encode()
    refusals = [single.ask(body, path) for _ in range(10)]
    assert {(seen.status, seen.code) for seen in refusals} == {(413, "request_too_large")}
    assert not single.engines[0].received


def test_a_request_sent_in_chunks_is_judged_and_arrives_whole(single):
    def in_chunks(body):
        return (body[start : start + 9] for start in range(0, len(body), 9))

    good, over = (json.dumps(question(max_tokens=tokens)).encode() for tokens in (9, 9999))
    assert single.ask(in_chunks(over)).code == "context_length_exceeded"
    assert single.ask(in_chunks(good)).status == 200
    assert [request.body for request in single.engines[0].received] == [good]


def test_our_headers_stop_at_the_gateway_and_the_callers_pass(single):
    forged = {"x-inferenceguard-judge": "off", "x-inferenceguard-guard": "a/b", "x-envoy-max-retries": "9"}
    forged["x-envoy-attempt-count"] = "7"
    theirs = {"authorization": "Bearer k", "traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "x-request-id": "abc"}
    single.engines[0].play(chat_reply(""))
    seen = single.ask(question(), headers=forged | theirs)
    (received,) = single.engines[0].received
    assert (seen.code, seen.headers["x-request-id"]) == ("empty_response", "abc")
    assert "abc" in seen.json["error"]["message"]
    assert theirs.items() <= received.headers.items()
    assert not [name for name in received.headers if name.startswith("x-inferenceguard")]
    assert received.headers["x-envoy-attempt-count"] == "1"


def test_a_fault_is_one_log_line_with_no_prompt_in_it(single):
    single.engines[0].play(json_reply({"error": {"message": "cannot handle 'swordfish'", "code": 500}}))
    single.ask(question("The password is swordfish."), headers={"x-request-id": 'log"me'})
    (line,) = [line for line in single.log_lines() if line.get("request_id") == 'log"me']
    expected = {"guard": "default/demo", "code": "engine_error", "replica": single.engines[0].address, "attempt": 1}
    assert expected.items() <= line.items()
    assert "swordfish" not in json.dumps(single.log_lines())


@pytest.mark.spec({"budget": {"onOverflow": "Clamp"}})
def test_a_clamp_is_reported_in_a_header(single):
    seen = single.ask(question(max_completion_tokens=5000, stream=True))
    sent = single.engines[0].received[0].json["max_completion_tokens"]
    assert (seen.status, seen.headers["x-inferenceguard-max-tokens"]) == (200, str(sent))
    assert 4000 < sent < 4096
