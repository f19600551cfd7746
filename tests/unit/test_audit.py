"""`inferenceguard audit` on a scripted model whose tokens are words."""

import contextlib
import json
import subprocess
from dataclasses import dataclass, field

import pytest

from inferenceguard_cli.main import main
from inferenceguard_operator.spec.files import parse_guards
from rigs.audit import audit
from rigs.engine import Engine, answer_with, chat_reply, chunk, event, json_reply, stream_reply
from rigs.processes import free_port
from rigs.recalling import RecallingModel
from rigs.tls import Issuer

CALL = {"name": "get_weather", "arguments": '{"city": "Paris"}'}
OVEN = "Preheat the oven to 180 degrees."
KNOWN = {
    "days of the week": "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday.",
    "in JSON": '{"seat": "Paris"}',
    "capital": "Paris.",
    "Count": "1, 2, 3, 4, 5.",
}


def prompt_of(request):
    return request.json["messages"][0]["content"]


def says(text, finish="stop", spent=None, read=None):
    def script(request):
        tokens = [f"{word} " for word in text.split()]
        usage = read or len(prompt_of(request).split()), len(tokens) if spent is None else spent
        return answer_with(tokens, finish, usage)(request)

    return script


def calls(request):
    if not request.json["stream"]:
        return chat_reply(None, "tool_calls", tool_calls=[{"id": "1", "type": "function", "function": CALL}])
    return stream_reply([chunk({"tool_calls": [{"index": 0, "function": CALL}]}, "tool_calls")])


def sound(request):
    prompt = prompt_of(request)
    if "weather" in prompt:
        return calls(request)
    return says(next((answer for words, answer in KNOWN.items() if words in prompt), prompt[:4]))(request)


def refuses(_):
    return json_reply({"error": {"message": "That is too long."}}, 400)


def when(condition, script, otherwise=sound):
    return lambda request: (script if condition(request) else otherwise)(request)


def has(key):
    return lambda request: request.json.get(key)


def asks(words):
    return lambda request: words in prompt_of(request)


def longer_than(tokens):
    return lambda request: len(prompt_of(request).split()) > tokens


def without_usage(script):
    def uncounted(request):
        reply = script(request)
        reply.pieces = [piece.replace(b'"usage"', b'"other"') for piece in reply.pieces]
        return reply

    return uncounted


@dataclass
class Model:
    fits: object = sound
    overflows: object = refuses
    window: int = 4096
    card: dict = field(default_factory=lambda: {"max_model_len": 4096})

    def __call__(self, request):
        total = len(prompt_of(request).split()) + request.json["max_tokens"]
        return (self.overflows if total > self.window else self.fits)(request)


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield lambda model: stack.enter_context(Engine(model, models=[{"id": "demo"} | model.card]))


EMPTY = says("")
NULL = says("", "length", spent=512)
ONE_TOKEN = says("The", "length")
CUTS = when(longer_than(4096), says("It is a boat.", read=4096))


def only_done(_):
    return stream_reply([b"data: [DONE]\n\n"])


def error_in_stream(_):
    return stream_reply([event({"error": {"message": "The input is longer than the context length.", "code": 400}})])


def empty_json(request):
    return chat_reply("", usage=(len(prompt_of(request).split()), 0))


FAULTY = {
    "over-the-window-is-empty": (Model(overflows=EMPTY), {"overflow"}),
    "and-the-window-is-not-told": (Model(overflows=empty_json, card={}), {"overflow"}),
    "and-the-window-is-overstated": (Model(overflows=EMPTY, window=2000), {"overflow", "window"}),
    "and-a-plain-question-overflows": (Model(overflows=EMPTY, window=300), {"overflow", "window"}),
    "over-the-window-is-an-empty-stream": (Model(overflows=when(has("stream"), only_done, refuses)), {"overflow"}),
    "or-an-error-inside-a-stream": (Model(overflows=when(has("stream"), error_in_stream, refuses)), {"overflow"}),
    "or-empty-only-unstreamed": (Model(overflows=when(has("stream"), refuses, EMPTY)), {"overflow"}),
    "or-one-token": (Model(overflows=ONE_TOKEN), {"overflow"}),
    "a-prompt-that-fits-is-dropped": (Model(when(longer_than(2048), says("", "length"))), {"overflow", "window"}),
    "null-content": (Model(NULL), {"answer"}),
    "always-one-token": (Model(ONE_TOKEN), {"answer"}),
    "one-token-for-ever": (Model(says("! " * 200, "length")), {"answer"}),
    "every-stream-is-empty": (Model(when(has("stream"), only_done)), {"stream"}),
    "streams-go-off-topic": (
        Model(when(lambda r: r.json["stream"] and "days" in prompt_of(r), says(OVEN))),
        {"stream"},
    ),
    "tools-send-it-off-topic": (Model(when(has("tools"), says(OVEN))), {"tools"}),
    "a-call-is-left-as-text": (
        Model(when(has("tools"), says(f"<tool_call>{json.dumps(CALL)}</tool_call>"))),
        {"tools"},
    ),
    "the-schema-is-ignored": (Model(when(has("response_format"), says('{"capital": "Paris"}'))), {"json_schema"}),
    "the-schema-gives-prose": (Model(when(has("response_format"), says("It is Paris."))), {"json_schema"}),
    "prompts-are-cut": (Model(overflows=CUTS), {"truncation"}),
    "with-no-window-told": (Model(overflows=CUTS, card={}), {"truncation"}),
    "with-no-count": (Model(without_usage(sound), without_usage(CUTS)), {"truncation"}),
}
SOUND = {
    "refuses-overflow": Model(),
    "tells-no-window": Model(card={}),
    "overstates-its-window-but-refuses": Model(window=2000),
    "understates-its-window": Model(window=9000),
    "lowers-max-tokens": Model(overflows=when(longer_than(4096), refuses)),
    "has-a-huge-window": Model(window=10**6, card={"max_model_len": 10**6}),
    "counts-nothing": Model(without_usage(sound)),
    "cannot-call-tools": Model(when(asks("weather"), says("It is sunny."))),
    "is-lost-for-words-on-tools": Model(when(asks("weather"), says(OVEN))),
    "fumbles-a-call": Model(when(has("tools"), says('<tool_call>{"name": "x", "argu</tool_call>'))),
    "refuses-tools-and-schemas": Model(when(lambda r: has("tools")(r) or has("response_format")(r), refuses)),
    "refuses-streams": Model(when(has("stream"), refuses)),
    "words-a-stream-differently": Model(when(lambda r: r.json["stream"] and not has("tools")(r), says("Seven days."))),
    "knows-nothing": Model(when(has("response_format"), sound, says(OVEN))),
    "repeats-a-sentence": Model(when(has("tools"), says("I will check the weather for you. " * 200, "length"))),
    "hides-its-reasoning": Model(when(asks("locker"), says("", "length", spent=24))),
    "is-busy": Model(overflows=lambda _: json_reply({}, 503)),
}


def test_a_dead_replica_does_not_hide_what_is_wrong_with_the_others(serve):
    dead, (model, failed) = f"http://127.0.0.1:{free_port()}", next(iter(FAULTY.values()))
    found = audit(dead, serve(model).url)
    assert (found.status, found.failed) == (3, failed)
    assert found.checks[0]["detail"].startswith(f"Cannot reach {dead}")
    assert audit(dead, serve(Model()).url).status == 1


@pytest.mark.parametrize(("model", "failed"), FAULTY.values(), ids=FAULTY)
def test_a_silent_failure_is_named_and_comes_with_a_valid_guard(serve, model, failed):
    found = audit(serve(model).url)
    assert (found.status, found.failed) == (3, failed), found.checks
    assert all(found[name]["curl"] and found[name]["fix"] for name in failed)
    assert parse_guards(json.dumps(found.guard).encode(), "the guard")


@pytest.mark.parametrize("model", SOUND.values(), ids=SOUND)
def test_a_sound_server_raises_no_alarm(serve, model):
    found = audit(serve(model).url)
    assert (found.status, found.failed) == (0, set()), found.checks
    assert found.server["spent_tokens"] <= 60_000


def test_a_sound_and_able_server_passes_every_check(serve):
    assert {check["result"] for check in audit(serve(Model(RecallingModel(sound))).url).checks} == {"passed"}


@pytest.mark.parametrize("card", [{}, {"max_model_len": 4096}], ids=["untold", "overstated"])
@pytest.mark.parametrize("overflows", [refuses, EMPTY], ids=["loud", "silent"])
def test_the_window_is_found_to_the_token_and_put_in_the_guard(serve, card, overflows):
    found = audit(serve(Model(overflows=overflows, window=3001, card=card)).url)
    assert found.server["found_window_tokens"] == found.guard["spec"]["model"]["contextLength"] == 3001


def test_a_limit_on_output_alone_is_not_taken_for_the_window(serve):
    found = audit(serve(Model(when(lambda request: request.json["max_tokens"] > 1024, refuses))).url)
    assert (found.status, found["window"]["result"]) == (0, "passed")
    assert "model" not in found.guard["spec"]


def test_a_failure_that_does_not_happen_again_is_not_reported(serve):
    scripts = iter([EMPTY])
    assert audit(serve(Model(lambda request: next(scripts, sound)(request))).url).status == 0


@pytest.mark.parametrize(
    ("odd_one", "result"),
    [
        pytest.param(says(OVEN), "failed", id="fluent-and-off-topic"),
        pytest.param(when(asks("days"), says("Two days."), when(asks("Count"), says("1, 7."))), "failed", id="wrong"),
        pytest.param(when(asks("weather"), says("It is sunny.")), "passed", id="one-miss"),
        pytest.param(when(asks("Count"), says("One, two, three, four, five!")), "passed", id="other-words"),
    ],
)
def test_replicas_are_compared_on_known_answers(serve, odd_one, result):
    found = audit(serve(Model()).url, serve(Model(odd_one)).url)
    assert [check["result"] for check in found.checks if check["name"] == "agreement"] == ["passed", result]


def test_different_models_are_not_compared(serve):
    found = audit(serve(Model()).url, serve(Model(says(OVEN), card={"id": "other"})).url)
    assert [check["result"] for check in found.checks if check["name"] == "agreement"] == ["skipped"] * 2


def test_the_budget_is_kept(serve):
    engine = serve(Model(window=10**6, card={}))
    found = audit(engine.url, "--budget", "5000")
    assert sum(len(prompt_of(request).split()) for request in engine.probes if request.body) <= 5000
    assert (found["truncation"]["result"], "--budget" in found["truncation"]["detail"]) == ("skipped", True)


@pytest.mark.parametrize(("overflows", "name"), [(EMPTY, "overflow"), (CUTS, "truncation")])
def test_the_curl_sends_the_same_request_and_does_not_hold_the_key(serve, monkeypatch, overflows, name):
    monkeypatch.setenv("INFERENCEGUARD_API_KEY", "sesame")
    engine = serve(Model(overflows=overflows, card={"id": "it's $HOME", "max_model_len": 4096}))
    command = audit(engine.url)[name]["curl"]
    subprocess.run(command, shell=True, check=True, capture_output=True)
    (repeated,) = engine.received
    assert repeated.json in [request.json for request in engine.probes]
    assert (repeated.headers["authorization"], "sesame" in command) == ("Bearer sesame", False)


def test_the_table_ends_with_a_guard_and_holds_no_control_code(serve, capsys):
    assert main(["audit", serve(Model(when(has("tools"), says(f"\x1b[2J{OVEN}")))).url]) == 3
    printed = capsys.readouterr()
    assert "60,000 tokens" in printed.err
    assert "  tools        FAILED   Given a tool, the model goes off topic" in printed.out
    assert "\x1b" not in printed.out
    assert parse_guards(printed.out[printed.out.index("apiVersion") :].encode(), "the guard")


def test_a_clean_verdict_names_what_was_not_checked(serve, capsys):
    assert main(["audit", serve(Model(window=10**6, card={})).url, "--budget", "5000"]) == 0
    assert "truncation" in capsys.readouterr().out.splitlines()[-1]


def test_a_broken_call_is_quoted(serve):
    call = {"id": "1", "type": "function", "function": CALL | {"arguments": '{"city": "Par'}}
    model = Model(when(has("tools"), lambda _: chat_reply(None, "tool_calls", tool_calls=[call])))
    assert json.dumps('{"city": "Par') in audit(serve(model).url)["tools"]["detail"]


def test_a_server_that_gives_no_answer_does_not_pass(serve):
    found = audit(serve(Model(lambda _: json_reply({}, 500))).url)
    assert (found.status, {check["result"] for check in found.checks}) == (1, {"skipped"})


def test_what_cannot_be_audited_gets_an_error_that_says_why(serve, capsys):
    locked = serve(Model())
    locked.pages["/v1/models"] = json_reply({}, 401)
    causes = {
        locked.url: "INFERENCEGUARD_API_KEY",
        f"http://127.0.0.1:{free_port()}": "connection refused",
        f"{locked.url}/v1/chat": "has a path",
    }
    for url, cause in causes.items():
        assert main(["audit", url]) == 1
        assert cause in capsys.readouterr().err


def test_an_audit_goes_through_an_ingress(tmp_path, capsys):
    """It serves one host, under a prefix, with a certificate of a private authority."""
    issuer, model = Issuer(tmp_path), Model(when(has("tools"), says("")))

    def ingress(request):
        is_routed = request.headers["host"] == f"localhost:{engine.server_port}" and request.path.startswith("/llm/v1/")
        return model(request) if is_routed else json_reply({}, 404)

    with issuer.secure(Engine(ingress), "localhost") as engine:
        engine.pages = {"/llm/v1/models": engine.pages["/v1/models"]}
        found = audit(f"{engine.url}/llm/v1", "--ca-file", str(issuer.ca_file))
        assert (found.failed, found.server["url"]) == ({"tools"}, f"{engine.url}/llm")
        assert set(engine.server_names) == {"localhost"}
        assert f"--cacert {issuer.ca_file}" in found["tools"]["curl"]
        assert found.guard["spec"]["backend"]["tls"] == {
            "caSecretRef": {"name": "my-model-ca"},
            "serverName": "localhost",
        }

        asked = len(engine.probes)
        for flags, why in (((), "local issuer"), (("--ca-file", str(issuer.ca_file)), "IP address mismatch")):
            assert main(["audit", f"https://{engine.address}/llm", *flags]) == 1
            assert why in capsys.readouterr().err
        assert len(engine.probes) == asked


@pytest.mark.parametrize(
    ("stores", "is_able", "result"), [(None, True, "passed"), (OVEN, True, "failed"), (None, False, "skipped")]
)
def test_a_server_that_recalls_a_code_only_with_its_cache_bypassed_fails(serve, stores, is_able, result):
    model = RecallingModel(otherwise=sound)
    model.stores, model.is_able = stores, is_able
    found = audit(serve(Model(model)).url)
    assert (found["cache"]["result"], found.failed) == (result, {"cache"} if result == "failed" else set())
    assert ("prefix cache off" in found["cache"].get("fix", "")) is (result == "failed")
