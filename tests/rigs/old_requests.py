"""Scenes in which a request grows old on a quiet gateway, at the default deadlines, and then ends in some way.

Envoy drops an idle gRPC client after 50 s, and any new request would hide what follows from that. So each scene has a
gateway to itself. The only other request is a bystander that is not judged, and that must arrive whole.
"""

import contextlib
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rigs.client import question
from rigs.engine import GOOD_TOKENS, Engine, Reply, chunk, event, healthy, stream_reply
from rigs.gateway import gateway
from rigs.processes import wait_until
from rigs.valkey import Valkey

OLD_SECONDS = 55
FIRST_OUTPUT_SECONDS, IDLE_SECONDS = 300, 120
"""The default deadlines."""

_REQUEST, _PROMPT_TOKENS = question(stream=True, max_tokens=3000), 35
_SPEC = {
    "health": {"action": "Quarantine"},  # The default, which the gateway rig would otherwise change.
    "quotas": [{"name": "teams", "key": {"header": "x-team"}, "tokens": 10_000, "per": "1h"}],
}
_ROLE = chunk({"role": "assistant", "content": ""})
_OUTPUT = [_ROLE, *(chunk({"content": token}) for token in GOOD_TOKENS)]
_USED_TOKENS = 42
"""The prompt and that output, which are charged once the caller has had them."""
_END = [chunk({}, "stop"), b"data: [DONE]\n\n"]
_BYSTANDER = "/v1/models/bystander"
_starting = threading.Semaphore(2)


class Stage:
    def __init__(self, running, engine, valkey, draining):
        self.gateway, self.engine, self.over = running, engine, threading.Event()
        self._valkey, self._draining = valkey, draining
        self.seconds = 0.0

    def pause(self, seconds=OLD_SECONDS):
        """A piece of a reply. With None, it lasts until the scene is over."""
        return lambda: self.over.wait(seconds)

    def ask(self, reply, patience=FIRST_OUTPUT_SECONDS + 120):
        """The caller leaves after `patience` seconds of silence, and the result is then None."""

        def script(_):
            # A retry comes here too, and a second signal would stop the gateway at once.
            if self._draining and len(self.engine.received) == 1:
                self.gateway.begin_drain()
            return reply

        self.engine.play(script)
        started = time.monotonic()
        try:
            return self.gateway.ask(_REQUEST, timeout=patience)
        except TimeoutError:
            return None
        finally:
            self.seconds = time.monotonic() - started

    def stop_answering(self):
        """The replica still takes connections, as a hung engine does, but answers no probe and no canary."""
        self.engine.probe_script = self.engine.canary_script = Reply([self.pause(None), b"{}"])

    def await_cancellation(self):
        wait_until(lambda: self.engine.received[0].cancelled, "the engine to see its connection closed")

    def charged(self):
        wait_until(lambda: self._valkey.total("reserved") == 0, "the reservation to end")
        return self._valkey.total("spent")


def play(scene, draining=False):
    with contextlib.ExitStack() as stack:
        valkey = stack.enter_context(Valkey(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        engine, pool = stack.enter_context(Engine()), stack.enter_context(ThreadPoolExecutor(1))
        engine.probe_script = healthy  # Otherwise a probe would get the scene's own reply.
        flags = ["--quota-store", valkey.url, "--drain-seconds", "600"]  # As long as a pod drains.
        env = {"INFERENCEGUARD_QUOTA_STORE_PASSWORD": "sesame", "INFERENCEGUARD_QUOTA_STORE_TIMEOUT_MS": "4000"}
        with _starting:
            running = stack.enter_context(gateway(engine, spec=_SPEC, flags=flags, env=env))
        stage, envoy, begun = Stage(running, engine, valkey, draining), running.envoy(), threading.Event()
        stack.callback(stage.over.set)
        engine.pages[_BYSTANDER] = Reply([b"[", stage.pause(None), b"]"], chunked=True)
        bystander = pool.submit(running.ask, path=_BYSTANDER, method="GET", on_piece=lambda _: begun.set(), timeout=900)
        assert begun.wait(60)

        scene(stage)

        time.sleep(2)  # A crash comes just after the request has ended.
        assert envoy.is_running(), running.program.output()[-3000:]
        assert stage.seconds > 50
        assert running.failed_open() == 0
        stage.over.set()
        assert (bystander.result().body, bystander.result().cut) == (b"[]", False)
        if draining:
            assert running.program.process.wait(60) == 0


def caller_leaves_after_output(stage):
    assert stage.ask(stream_reply(_OUTPUT, then="hang"), patience=OLD_SECONDS) is None
    stage.await_cancellation()
    assert stage.charged() == _PROMPT_TOKENS + len(GOOD_TOKENS)


def caller_leaves_before_output(stage):
    assert stage.ask(stream_reply([_ROLE], then="hang"), patience=OLD_SECONDS) is None
    stage.await_cancellation()
    assert stage.charged() <= _PROMPT_TOKENS


def replica_hangs_up_before_output(stage):
    seen = stage.ask(stream_reply([_ROLE, stage.pause()], then="reset"))
    assert (seen.status, seen.code, stage.charged()) == (502, "incomplete_response", 0)


def replica_hangs_up_after_output(stage):
    seen = stage.ask(stream_reply([*_OUTPUT, stage.pause()], then="reset"))
    assert (seen.body, seen.cut) == (b"".join(_OUTPUT), True)
    assert stage.charged() == _PROMPT_TOKENS + len(GOOD_TOKENS)


def late_error_event(stage):
    error = event({"error": {"message": "The worker died.", "code": 500}})
    seen = stage.ask(stream_reply([*_OUTPUT, stage.pause(), error], then="hang"))
    assert seen.body.startswith(b"".join(_OUTPUT))
    assert "The worker died." in seen.error_event["error"]["message"]
    assert stage.charged() == _USED_TOKENS


def late_loop(stage):
    seen = stage.ask(stream_reply([*_OUTPUT, stage.pause(), *[chunk({"content": "!"})] * 2900], then="hang"))
    assert seen.body.startswith(b"".join(_OUTPUT))
    assert seen.error_event["error"]["code"] == "token_loop"
    assert _USED_TOKENS < stage.charged() < 2900
    stage.await_cancellation()


def good_end(stage):
    _arrives_whole(stage, [*_OUTPUT, stage.pause(), *_END])


def pings_keep_an_impatient_caller(stage):
    """A proxy with a read timeout of 30 s is such a caller."""
    pings = [b": ping\n\n", stage.pause(5)] * (OLD_SECONDS // 5)
    _arrives_whole(stage, [*pings, *_OUTPUT, *_END], patience=30)


def dead_replica_stalls_before_output(stage):
    stage.stop_answering()
    seen = stage.ask(stream_reply([_ROLE, stage.pause(None)]))
    assert (seen.status, seen.code, stage.charged()) == (504, "stalled", 0)
    assert stage.seconds >= FIRST_OUTPUT_SECONDS


def dead_replica_stalls_after_output(stage):
    stage.stop_answering()
    seen = stage.ask(stream_reply([*_OUTPUT, stage.pause(None)]), patience=FIRST_OUTPUT_SECONDS - 60)
    assert (seen.body, seen.cut, stage.charged()) == (b"".join(_OUTPUT), True, _USED_TOKENS)
    assert stage.gateway.metric("inferenceguard_faults_total", code="stalled") == 1
    assert stage.seconds >= IDLE_SECONDS


def working_replica_is_silent_before_output(stage):
    _arrives_whole(stage, [_ROLE, stage.pause(FIRST_OUTPUT_SECONDS + 15), *_OUTPUT[1:], *_END])


def working_replica_is_silent_after_output(stage):
    _arrives_whole(stage, [*_OUTPUT, stage.pause(IDLE_SECONDS + 15), *_END])


def _arrives_whole(stage, pieces, **options):
    seen = stage.ask(reply := stream_reply(pieces), **options)
    assert seen, "the caller gave up"
    assert (seen.status, seen.body, seen.cut) == (200, reply.body, False)
    assert stage.charged() == _PROMPT_TOKENS + len(GOOD_TOKENS)


SCENES = (
    # The longest come first, so that they start first.
    working_replica_is_silent_before_output,
    dead_replica_stalls_before_output,
    working_replica_is_silent_after_output,
    dead_replica_stalls_after_output,
    caller_leaves_after_output,
    caller_leaves_before_output,
    replica_hangs_up_before_output,
    replica_hangs_up_after_output,
    late_error_event,
    late_loop,
    good_end,
    pings_keep_an_impatient_caller,
)
