"""With `responses.resume`, a stream that breaks is finished by another replica, or ends with one error event."""

import contextlib
import json
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from rigs import client
from rigs import load_engine as load
from rigs.client import question
from rigs.engine import Engine, chat_stream, chunk, empty, event, healthy, json_reply, stream_reply
from rigs.gateway import gateway, merged
from rigs.processes import wait_until

SPEC = {"model": {"engine": "vLLM"}, "responses": {"resume": True}}
WORDS = ["The", " moon", " pulls", " on", " the", " sea", ",", " twice", " a", " day", "."]
PROMPT_TOKENS = 20
STREAM = question(stream=True, max_tokens=50, stream_options={"include_usage": True})
ROLE = chunk({"role": "assistant", "content": ""})
OUTPUT = [ROLE, *(chunk({"content": word}) for word in WORDS[:4])]
BREAKS = {
    "reset": lambda: stream_reply(OUTPUT, then="reset"),
    "early-end": lambda: stream_reply(OUTPUT),
    "inside-a-character": lambda: stream_reply([*OUTPUT, chunk({"content": "潮"})[:-32]], then="reset"),
    "abort": lambda: stream_reply([*OUTPUT, chunk({"content": "\ufffd"}, "abort")]),
    "error": lambda: stream_reply([*OUTPUT, event({"error": {"message": "The worker died.", "code": 500}})]),
}


def rest(request):
    """Goes on from the words in the last message, under an id of its own."""
    last = request.json["messages"][-1]
    done = next(n for n in range(len(WORDS)) if "".join(WORDS[:n]) == last["content"]) if last["role"] != "user" else 0
    reply = chat_stream(WORDS[done:], usage=(PROMPT_TOKENS + done, len(WORDS) - done))
    reply.pieces = [piece.replace(b'"c1"', b'"c2"') for piece in reply.pieces]
    return reply


@pytest.fixture(scope="module")
def _running():
    with contextlib.ExitStack() as stack:
        engines = [stack.enter_context(Engine()) for _ in range(3)]
        running = stack.enter_context(gateway(*engines, spec=SPEC, flags=("--workers", "2")))
        running.engines = engines
        yield running


@pytest.fixture
def running(_running, request):
    marker = request.node.get_closest_marker("spec")
    _running.configure(merged(SPEC, marker.args[0] if marker else {}))
    yield _running
    assert not [line for line in _running.log_lines() if line.get("level") == "error"]


def play(running, *scripts):
    """Whichever replica is asked next plays the next script. Returns the list of (replica, request) that fills."""
    asked, scripts = [], iter(scripts)

    def script_of(engine):
        def script(request):
            asked.append((engine.address, request))
            reply = next(scripts)
            return reply(request) if callable(reply) else reply

        return script

    for engine in running.engines:
        engine.play(script_of(engine))
        engine.probe_script = json_reply({}, 404)
    return asked


def events(seen):
    return [json.loads(line[5:]) for line in seen.body.splitlines() if line.startswith(b"data: {")]


def text(seen):
    return "".join(choice["delta"].get("content") or "" for one in events(seen) for choice in one.get("choices", []))


def assert_one_stream(seen):
    assert (seen.status, seen.cut, seen.error_event, text(seen)) == (200, False, None, "".join(WORDS))
    assert [seen.body.count(word) for word in (b"[DONE]", b'"role"', b'"stop"', b'"c2"')] == [1, 1, 1, 0]
    usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": len(WORDS), "total_tokens": PROMPT_TOKENS + 11}
    assert events(seen)[-1]["usage"] == usage


def assert_one_error(seen, code):
    assert (seen.status, seen.cut, seen.error_event["error"]["code"]) == (200, False, code)
    assert events(seen)[-1] == seen.error_event


@pytest.mark.parametrize("name", ["caf\xc3\xa9", "caf\xe9"], ids=["utf-8", "latin-1"])
def test_a_good_stream_and_its_request_pass_byte_for_byte(running, name):
    reply = chat_stream(WORDS, headers={"x-engine": "own"})
    reply.pieces = [reply.body[at : at + 97] for at in range(0, len(reply.body), 97)]
    asked, body = play(running, reply), json.dumps(STREAM, indent=3).encode()
    seen = running.ask(body, "/v1/chat/completions?a=%2F", {"authorization": "Bearer mine", "x-name": name})
    assert (seen.body, seen.cut, seen.headers["x-engine"]) == (reply.body, False, "own")
    ((_, request),) = asked
    assert (request.body, request.path) == (body, "/v1/chat/completions?a=%2F")
    assert (request.headers["authorization"], request.headers["x-name"]) == ("Bearer mine", name)
    assert not [name for name in request.headers if name.startswith("x-inferenceguard")]


@pytest.mark.parametrize("kind", BREAKS)
def test_another_replica_finishes_the_stream(running, kind):
    finished, faults = (running.metric(f"inferenceguard_{name}_total") for name in ("resumes", "faults"))
    asked = play(running, BREAKS[kind](), rest)
    assert_one_stream(running.ask(STREAM, headers={"x-request-id": kind, "authorization": "Bearer mine"}))
    (broken, _), (other, request) = asked
    assert broken != other
    assert request.headers["authorization"] == "Bearer mine"
    assert request.json | {"messages": STREAM["messages"]} == STREAM | {
        "max_tokens": 46,
        "continue_final_message": True,
        "add_generation_prompt": False,
    }
    wait_until(lambda: running.metric("inferenceguard_resumes_total") == finished + 1, "the resume to be counted")
    assert running.metric("inferenceguard_faults_total") == faults + 1
    fault, resume = (line for line in running.log_lines() if line.get("request_id") == kind)
    assert (fault["replica"], resume["result"], resume["replicas"]) == (broken, "finished", [broken, other])


@pytest.mark.spec({"responses": {"idleTimeout": "2s"}})
def test_a_replica_that_hangs_is_left_and_its_generation_cancelled(running):
    asked = play(running, stream_reply(OUTPUT, then="hang"), rest)
    assert_one_stream(running.ask(STREAM))
    wait_until(lambda: asked[0][1].cancelled, "the hung replica's connection to close")


@pytest.mark.spec({"responses": {"idleTimeout": "2s"}})
def test_a_reader_that_pauses_holds_the_replica_back_and_is_no_stall(running):
    padded = [chunk({"content": f" {n}"}).replace(b"}\n", b" " * 100_000 + b"}\n") for n in range(800)]
    reply = stream_reply([*padded, chunk({}, "stop"), b"data: [DONE]\n\n"], gap_seconds=0)
    asked, sent_meanwhile = play(running, reply), []

    def pause_once(_):
        if not sent_meanwhile:
            time.sleep(4)
            sent_meanwhile.append(asked[0][1].pieces_sent)

    assert running.ask(STREAM | {"max_tokens": 1000}, on_piece=pause_once).body == reply.body
    assert sent_meanwhile[0] < len(padded)


@pytest.mark.thorough
def test_streams_that_break_together_are_each_finished():
    def ask(number):
        request = question(user=str(number), max_tokens=20 + number, stream=True)
        assert text(running.ask(request)) == "".join(load.words(str(number), 20 + number))

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        urls = [stack.enter_context(load.load_engine(Path(folder)))[1] for _ in range(2)]
        running = stack.enter_context(gateway(*urls, spec=SPEC))
        client.ask(urls[0], {}, "/mode/die")
        list(stack.enter_context(ThreadPoolExecutor(24)).map(ask, range(24)))
        wait_until(lambda: running.metric("inferenceguard_resumes_total", result="finished") >= 8, "the resumes")


def test_the_sdk_sees_one_answer(running):
    """It hangs up at the end mark, before this replica closes the stream."""
    finished = running.metric("inferenceguard_resumes_total", result="finished")
    play(running, BREAKS["reset"](), chat_stream(WORDS[4:], then="hang"))
    with (
        openai.OpenAI(base_url=f"{running.url}/v1", api_key="none", max_retries=0) as sdk,
        sdk.chat.completions.stream(**question()) as stream,
    ):
        message = stream.get_final_completion().choices[0].message
    assert (message.role, message.content) == ("assistant", "".join(WORDS))
    wait_until(lambda: running.metric("inferenceguard_resumes_total", result="finished") > finished, "the count")


@pytest.mark.spec({"responses": {"retries": 2}})
@pytest.mark.parametrize(
    "second",
    [
        pytest.param(stream_reply([ROLE, chunk({"content": " the"}), chunk({"content": " sea"})]), id="breaks-too"),
        pytest.param(chat_stream(["!"] * 200, "length", gap_seconds=0), id="gives-junk"),
        pytest.param(json_reply({}, 503), id="is-full"),
    ],
)
def test_the_continuation_is_judged_and_can_be_resumed(running, second):
    asked = play(running, BREAKS["reset"](), second, rest)
    assert_one_stream(running.ask(STREAM))
    assert len({replica for replica, _ in asked}) == 3


def template(render):
    """An engine's tokenize route, whose tokens are characters."""

    def tokenize(request):
        if "messages" not in request.json:
            return json_reply({}, 404)
        _, *answer = request.json["messages"]
        return json_reply({"tokens": list(render(answer[0]["content"] if answer else None))})

    return tokenize


@pytest.mark.parametrize(
    ("render", "more", "expected"),
    [
        pytest.param(lambda text: f"A:{text or ''}", [" ", "x"], "The moon pulls on  x", id="keeps-space"),
        pytest.param(lambda text: f"A:{text or ''}".strip(), [" ", "x"], "The moon pulls on x", id="trims-space"),
        pytest.param(lambda text: f"A:{text or '<think>'}", [], None, id="thinks-only-in-a-new-answer"),
    ],
)
def test_the_engine_is_asked_what_its_template_does_to_the_text(running, render, more, expected):
    play(running, stream_reply([*OUTPUT, chunk({"content": " "})]), chat_stream(more))
    for engine in running.engines:
        engine.probe_script = template(render)
    seen = running.ask(STREAM)
    assert (None if seen.error_event else text(seen)) == expected


def renders_thoughts(request):
    """vLLM's tokenize routes. A token is a character, and the template drops every thought but the last."""
    if request.path == "/detokenize":
        return json_reply({"prompt": "".join(map(chr, request.json["tokens"]))})
    last = request.json.get("messages", [{}])[-1]
    answer = f"<think>{last['reasoning']}</think>{last['content']}" if "reasoning" in last else ""
    return json_reply({"tokens": list(map(ord, request.json.get("prompt") or f"Assistant:{answer}"))})


def goes_on(*deltas, breaks=False, takes_ids=True):
    def script(request):
        ids = request.json["kv_transfer_params"]["prompt_token_ids"] if takes_ids else "Assistant:"
        usage = {"prompt_tokens": len(ids), "completion_tokens": len(deltas)}
        pieces = [*map(chunk, deltas), *([] if breaks else [chunk({}, "stop")])]
        pieces = [event(json.loads(piece[5:]) | {"usage": usage}) for piece in pieces]
        return stream_reply(pieces if breaks else [*pieces, b"data: [DONE]\n\n"])

    return script


THOUGHT = [ROLE, *(chunk({"reasoning": word}) for word in WORDS[:4])]


@pytest.mark.spec({"responses": {"retries": 2}})
def test_a_stream_that_reasons_goes_on_from_the_rendered_prompt(running):
    second = goes_on({"reasoning": " it."}, *({"content": word} for word in WORDS[:4]), breaks=True)
    asked = play(running, stream_reply(THOUGHT), second, goes_on({"content": " the sea."}))
    for engine in running.engines:
        engine.probe_script = renders_thoughts
    seen = running.ask(question(stream=True, max_tokens=100))
    assert (seen.error_event, text(seen), b"usage" in seen.body) == (None, "The moon pulls on the sea.", False)
    prompts = ["".join(map(chr, one.json["kv_transfer_params"]["prompt_token_ids"])) for _, one in asked[1:]]
    assert prompts == [
        "Assistant:<think>The moon pulls on",
        "Assistant:<think>The moon pulls on it.</think>The moon pulls on",
    ]
    assert [one.json["max_tokens"] for _, one in asked[1:]] == [100 - len(one) + len("Assistant:") for one in prompts]


@pytest.mark.parametrize(
    ("second", "code"),
    [
        pytest.param(
            goes_on({"reasoning": "Again"}, {"content": "Yes"}, takes_ids=False),
            "incomplete_response",
            id="begins-again",
        ),
        pytest.param(goes_on({"content": "Again"}), "incomplete_response", id="takes-the-thought-for-text"),
        pytest.param(goes_on(), "empty_response", id="gives-no-answer"),
    ],
)
def test_a_thought_that_is_not_truly_continued_ends_in_one_error(running, second, code):
    play(running, stream_reply(THOUGHT), second)
    for engine in running.engines:
        engine.probe_script = renders_thoughts
    assert_one_error(seen := running.ask(STREAM | {"max_tokens": 100}), code)
    assert b"Again" not in seen.body


@pytest.mark.parametrize(("failing", "expected"), [(1, "The moon pulls on x"), (2, None)])
def test_a_replica_that_fails_to_show_its_template_is_passed_over(running, failing, expected):
    play(running, stream_reply([*OUTPUT, chunk({"content": " "})]), chat_stream(["x"]))
    asked = {}

    def script_of(engine):
        def script(request):
            is_failing = request.path == "/tokenize" and asked.setdefault(engine, len(asked)) < failing
            return json_reply({}, 500) if is_failing else template(lambda text: f"A:{text or ''}")(request)

        return script

    for engine in running.engines:
        engine.probe_script = script_of(engine)
    seen = running.ask(STREAM)
    assert ((None if seen.error_event else text(seen)), len(asked)) == (expected, 2)


def test_resumes_and_retries_share_one_limit(running):
    asked = play(running, empty, BREAKS["reset"]())
    seen = running.ask(STREAM)
    assert_one_error(seen, "incomplete_response")
    assert (len(asked), text(seen)) == (2, "".join(WORDS[:4]))


def test_before_any_output_a_failure_is_retried_or_is_an_http_error(running):
    for failure in (empty, json_reply({}, 500), stream_reply([ROLE], then="reset")):
        play(running, failure, good := chat_stream(WORDS))
        assert running.ask(STREAM).body == good.body
    play(running, empty, empty)
    assert ((seen := running.ask(STREAM)).status, seen.code) == (502, "empty_response")
    play(running, refusal := json_reply({"error": {"message": "No such key."}}, 401))
    assert ((seen := running.ask(STREAM)).status, seen.body) == (401, refusal.body)


@pytest.mark.parametrize(
    ("fields", "more", "code"),
    [
        ({}, [chunk({"tool_calls": [{"index": 0, "function": {"name": "f", "arguments": '{"a'}}]})], "incomplete"),
        ({}, [chunk({"reasoning": "Hm"})], "incomplete"),
        ({}, [chunk({"content": "!"})] * 12, "incomplete"),
        ({"n": 2}, [], "incomplete"),
        ({"response_format": {"type": "json_object"}}, [], "incomplete"),
        ({}, [chunk({"content": "!"})] * 300 + [chunk({}, "length")], "token_loop"),
    ],
)
def test_nothing_is_guessed(running, fields, more, code):
    asked = play(running, stream_reply([*OUTPUT, *more]))
    seen = running.ask(STREAM | fields | {"max_tokens": 304})
    assert_one_error(seen, "incomplete_response" if code == "incomplete" else code)
    assert len(asked) == 1


def test_another_api_ends_with_its_own_error_event(running):
    deltas = [event({"type": "content_block_delta", "delta": {"type": "text_delta", "text": one}}) for one in WORDS]
    play(running, stream_reply([event({"type": "message_start", "message": {}}), *deltas], then="reset"))
    seen = running.ask(question(stream=True, max_tokens=50), "/v1/messages")
    assert (seen.cut, seen.body.count(b"event: error\n"), seen.error_event["type"]) == (False, 1, "error")


def test_a_break_after_the_last_word_only_needs_the_end_mark(running):
    reply = stream_reply([*OUTPUT, chunk({}, "stop")], then="reset", gap_seconds=0)
    play(running, reply)
    assert ((seen := running.ask(STREAM)).cut, seen.body) == (False, reply.body + b"data: [DONE]\n\n")


@pytest.mark.spec({"quotas": [{"name": "team", "key": {"header": "x-team"}, "tokens": 1000, "per": "1h"}]})
def test_the_quota_is_charged_once(running):
    play(running, BREAKS["reset"](), rest)
    assert_one_stream(running.ask(STREAM, headers={"x-team": "a"}))
    wait_until(lambda: running.metric("inferenceguard_quota_tokens_total"), "the charge")
    assert running.metric("inferenceguard_quota_tokens_total") == PROMPT_TOKENS + len(WORDS)


@pytest.mark.thorough
def test_a_long_wait_is_kept_alive_and_its_retry_is_unseen(running):
    kept_alive, good = threading.Event(), chat_stream(WORDS)
    play(running, stream_reply([ROLE, lambda: kept_alive.wait(60)], then="reset"), good)
    seen = running.ask(STREAM, on_piece=lambda _: kept_alive.set())
    assert seen.body == b": keep-alive\n\n" + good.body


def test_a_caller_that_leaves_cancels_the_generation(running):
    def leave(_):
        raise ConnectionAbortedError

    asked = play(running, stream_reply(OUTPUT, then="hang"))
    running.ask(STREAM, on_piece=leave)
    wait_until(lambda: asked[0][1].cancelled, "the engine to see its connection closed")
    assert len(asked) == 1


def test_a_caller_cannot_choose_where_the_proxy_dials(running):
    with Engine() as outsider:
        names = ("host", "x-inferenceguard-handover", "x-inferenceguard-proxy", "x-envoy-original-dst-host")
        play(running, BREAKS["reset"](), rest)
        assert_one_stream(running.ask(STREAM, headers=dict.fromkeys(names, outsider.address)))
        assert outsider.received + outsider.probes == []


def test_with_the_processor_down_streams_go_round_the_proxy(running):
    workers = [child for child in running.children() if "processor" in child.cmdline()]
    play(running, *[healthy] * 3)
    for worker in workers:
        worker.suspend()
    try:
        assert running.ask(STREAM).body.endswith(b"[DONE]\n\n")
    finally:
        for worker in workers:
            worker.resume()


@pytest.mark.thorough
def test_an_unreachable_replica_is_passed_over_and_a_stream_is_drained():
    with Engine() as first, Engine() as second, contextlib.ExitStack() as stack:
        gone = stack.enter_context(Engine())
        with gateway(first, second, gone, spec=SPEC) as running:
            stack.close()
            running.engines = [first, second]
            for _ in range(3):
                play(running, good := chat_stream(WORDS))
                assert running.ask(STREAM).body == good.body
            running.configure(merged(SPEC, {"responses": {"retries": 2}}))
            draining = threading.Event()

            def drain(_):
                if not draining.is_set():
                    running.begin_drain()
                    draining.set()

            play(running, stream_reply([*OUTPUT, lambda: draining.wait(60)], then="reset"), rest)
            assert_one_stream(running.ask(STREAM, on_piece=drain))


@pytest.mark.parametrize("then", ["reset", "close"])
def test_a_batch_whose_later_prompts_never_came_gets_no_end_mark(running, then):
    choices = [*({"text": word} for word in WORDS), {"text": "", "finish_reason": "stop"}]
    play(running, stream_reply([event({"choices": [one | {"index": 0}]}) for one in choices], then=then))
    seen = running.ask({"model": "demo", "prompt": ["The tide", "The moon"], "stream": True}, "/v1/completions")
    assert_one_error(seen, "incomplete_response")
    assert b"[DONE]" not in seen.body


def test_a_broken_event_is_left_out_and_the_stream_resumed(running):
    play(running, stream_reply([*OUTPUT, OUTPUT[1][:50] + b"\n\n", chunk({}, "stop"), b"data: [DONE]\n\n"]), rest)
    assert_one_stream(running.ask(STREAM))


def test_a_stream_whose_chunks_end_inside_events_is_resumed_between_two(running):
    body = b"".join(OUTPUT) + chunk({"content": " lost"})[:40]
    pieces = [body[at : at + 97] for at in range(0, len(body), 97)]
    play(running, stream_reply(pieces, then="reset", gap_seconds=0.01), rest)
    assert_one_stream(running.ask(STREAM))
