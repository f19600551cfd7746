"""What real engines sent, healthy and broken, replayed through Envoy."""

import pytest

from rigs.cases import reply_of
from rigs.llama import SERVED_NAME
from rigs.real import ollama, sglang, vllm
from rigs.real.recordings import recorded
from rigs.real.scenes import SCENES
from rigs.real.verdicts import assert_as_expected

# What a guard with no settings learns from each engine. Ollama has no tokenizer to give.
MODELS = {
    "vllm": {"engine": "vLLM", "contextLength": vllm.WINDOW},
    "sglang": {"engine": "SGLang", "contextLength": sglang.WINDOW},
    "ollama": {"engine": "Ollama", "contextLength": ollama.WINDOW, "tokenizer": None},
}


def _marked(scene):
    spec = {"model": MODELS[scene.engine] | {"names": [SERVED_NAME]}, "health": {"canaries": []}}
    return pytest.param(scene, id=scene.id, marks=pytest.mark.spec(spec))


@pytest.mark.parametrize("scene", [_marked(scene) for scene in SCENES])
def test_recording(scene, single):
    recording = recorded(scene.engine)[scene.id]
    assert recording["request"] == scene.request, "the scene has changed, so it must be recorded again"
    reply = reply_of(recording["upstream"])
    single.engines[0].play(reply)
    seen = single.ask(scene.request, scene.path)
    assert_as_expected(scene, seen)
    assert scene.codes or seen.body == reply.body
