"""Plays scenes, and breaks the engine as each of them says."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from rigs.client import ask
from rigs.real import ollama, sglang, vllm

_PATIENCE_SECONDS = 600
_INTERRUPTIONS = {"killed": vllm.kill_engine_core, "aborted": sglang.abort_all}


def replica_for(scene, healthy):
    """A context with the URL of the replica to ask. Ollama cannot be broken while it runs, so another is started."""
    if scene.engine == "ollama" and scene.fault:
        return ollama.server(**{"nan": {"poisoned": True}, "wrong-rope": {"rope_theta": 10_000}}[scene.fault])
    return contextlib.nullcontext(healthy)


def play(scenes, replica, through=None):
    """Returns what was seen in each of these scenes, which share one fault. `through` is a gateway's URL."""
    url = through or replica
    if interrupt := _INTERRUPTIONS.get(scenes[0].fault):
        return _interrupted(scenes, url, lambda: interrupt(replica))
    if scenes[0].fault == "nan-midway":
        return [_poisoned_midway(scene, url, replica) for scene in scenes]
    is_poisoned = (scenes[0].engine, scenes[0].fault) == ("vllm", "nan")
    # All are asked at once, because an engine makes a batch of tokens in little more time than one.
    with vllm.poisoned(replica) if is_poisoned else contextlib.nullcontext(), ThreadPoolExecutor(len(scenes)) as pool:
        return list(pool.map(lambda scene: _ask(scene, url), scenes))


def _ask(scene, url, on_piece=None):
    return ask(url, scene.request, scene.path, on_piece=on_piece, timeout=_PATIENCE_SECONDS)


def _poisoned_midway(scene, url, replica):
    with vllm.poisoned(replica, after_tokens=5):
        return _ask(scene, url)


def _interrupted(scenes, url, interrupt):
    """All are asked at once, and the interruption comes when every stream is well under way."""
    under_way = {scene.id: threading.Event() for scene in scenes if scene.stream}

    def one(scene):
        def note(seen):
            if scene.stream and seen.body.count(b"data:") > 20:
                under_way[scene.id].set()

        return _ask(scene, url, note)

    with ThreadPoolExecutor(len(scenes)) as pool:
        seen = pool.map(one, scenes)
        assert all(event.wait(_PATIENCE_SECONDS) for event in under_way.values()), "a stream never got under way"
        interrupt()
        return list(seen)
