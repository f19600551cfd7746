"""Takes samples from real engines, sound and damaged, and asks them the built-in canaries."""

import asyncio
import contextlib
import dataclasses
import itertools
import json
import shutil
import tempfile
import threading
from pathlib import Path

import gguf
import numpy as np
import safetensors

from agreement import damage
from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_filters.engine_client import EngineClient
from inferenceguard_operator.health import samples
from inferenceguard_operator.health.canaries import canaries_for
from inferenceguard_operator.health.probe import SpeechHistory, probe
from inferenceguard_operator.spec.health import Health
from rigs.client import ask, question
from rigs.llama import SERVED_NAME, llama_server
from rigs.real import vllm
from rigs.smollm import gguf_file, model_folder, tokenizer_folder

SOUND = "Sound"
_WINDOW = 768
_PATIENCE_SECONDS = 600
_CALLERS = 2
_WRONG_ROPE = "`rope_theta` ten times too small"
_VLLM_MODULES = {
    "self_attn.qkv_proj": ("attn_q", "attn_k", "attn_v"),
    "self_attn.o_proj": ("attn_output",),
    "mlp.gate_up_proj": ("ffn_gate", "ffn_up"),
    "mlp.down_proj": ("ffn_down",),
    "input_layernorm": ("attn_norm",),
    "post_attention_layernorm": ("ffn_norm",),
}
_LAYERS = 30
_DROPS_THE_SYSTEM_PROMPT = "{% set messages = messages | rejectattr('role', 'equalto', 'system') | list %}"


def llama_cpp(rounds, busy_rounds):
    """Yields a record of each replica. The first is the reference."""
    model = ModelPolicy(names=(SERVED_NAME,), context_length=_WINDOW, engine=Engine.LLAMA_CPP)
    template = json.loads((tokenizer_folder() / "tokenizer_config.json").read_text())["chat_template"]

    def measure(name, flags=(), harm=None, **options):
        with _weights(harm) as file, llama_server(flags=("--model", file, *flags)) as url:
            return observe(name, url, model, **options)

    record = measure(SOUND, rounds=rounds, busy_rounds=busy_rounds)
    yield record
    passed = [name for name, verdict in record["canaries"].items() if verdict == "passed"]
    yield measure(f"{SOUND}: another attention kernel", ("--flash-attn", "off"), only=())
    yield measure(f"{SOUND}: 8-bit weights", harm=damage.EIGHT_BITS, only=())
    for name, harm in damage.FAULTS.items():
        yield measure(name, harm=harm, only=passed)
    yield measure(_WRONG_ROPE, ("--rope-freq-base", 10_000), only=passed)
    flags = ("--chat-template", _DROPS_THE_SYSTEM_PROMPT + template)
    yield measure("The template drops the system prompt", flags, only=passed)


def vllm_cpu(rounds, busy_rounds):
    """A start takes minutes, so one server is damaged while it runs. Its template cannot be changed that way."""
    model = ModelPolicy(names=(SERVED_NAME,), context_length=_WINDOW, engine=Engine.VLLM)
    harms = {f"{SOUND}: 8-bit weights": damage.EIGHT_BITS, **damage.FAULTS}
    with vllm.servers(()) as (url,), tempfile.TemporaryDirectory(prefix="damaged-") as folder:
        yield observe(SOUND, url, model, rounds, busy_rounds, only=["answer"])
        vllm.alter(url, "set_rope_theta", 10_000)
        yield observe(_WRONG_ROPE, url, model, only=["answer"])
        vllm.alter(url, "set_rope_theta", 100_000)
        for name, harm in (*harms.items(), (f"{SOUND}: mended", lambda _: None)):
            np.savez(file := Path(folder, "weights.npz"), **weights_for_vllm(harm))
            vllm.alter(url, "replace_weights", file)
            yield observe(name, url, model, only=["answer"])


def weights_for_vllm(harm):
    names, weights = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, _LAYERS), {}
    for name, tensor in safetensors.deserialize((model_folder() / "model.safetensors").read_bytes()):
        widened = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4")
        weights[names.get_name(name, try_suffixes=[".weight"])] = widened.reshape(tensor["shape"])
    harm(weights)
    return {
        f"model.layers.{layer}.{module}": np.concatenate([weights[f"blk.{layer}.{part}.weight"] for part in parts])
        for layer in range(_LAYERS)
        for module, parts in _VLLM_MODULES.items()
    }


def observe(name, url, model, rounds=2, busy_rounds=0, only=None):
    """`only` names the canaries to ask. The rest were not passed by the sound model, and so could show nothing."""
    address = url.removeprefix("http://")
    idle = [_sample(address, model) for _ in range(rounds)]
    with _load(url) if busy_rounds else contextlib.nullcontext():
        busy = [_sample(address, model) for _ in range(busy_rounds)]
    canaries = [one for one in canaries_for(Health(), model) if not one.until_proven]
    verdicts = {
        canary.name: asyncio.run(
            probe([address], canary, Access(), SpeechHistory(), _PATIENCE_SECONDS, _PATIENCE_SECONDS)
        ).verdict
        for canary in canaries
        if only is None or canary.name in only
    }
    return {"name": name, "idle": idle, "busy": busy, "canaries": verdicts}


def _sample(address, model):
    sample = asyncio.run(samples.take(EngineClient(address, Access(), _PATIENCE_SECONDS), model, embeds=False))
    assert isinstance(sample, samples.Sample), sample
    return dataclasses.asdict(sample)


@contextlib.contextmanager
def _weights(harm):
    if harm is None:
        yield gguf_file()
        return
    with tempfile.TemporaryDirectory(prefix="damaged-") as folder:
        file = shutil.copyfile(gguf_file(), Path(folder, "model.gguf"))
        harm({tensor.name: tensor.data for tensor in gguf.GGUFReader(file, "r+").tensors})
        yield file


@contextlib.contextmanager
def _load(url):
    """Other callers keep the engine generating, so that each probe shares its batch."""
    stop, numbers = threading.Event(), itertools.count()

    def call():
        while not stop.is_set():
            body = question(f"Tell a long story about {next(numbers)} goats.", model=SERVED_NAME, max_tokens=24)
            ask(url, body, timeout=_PATIENCE_SECONDS)

    callers = [threading.Thread(target=call) for _ in range(_CALLERS)]
    for caller in callers:
        caller.start()
    try:
        yield
    finally:
        stop.set()
        for caller in callers:
            caller.join()
