"""Engines whose flags make them serve what would otherwise overflow. A guard with no settings must not refuse it."""

import pytest

from rigs.client import ask
from rigs.llama import SERVED_NAME
from rigs.real import sglang, vllm
from rigs.real.guard import discovering_gateway
from rigs.real.scenes import CAPITAL, LONG, request_for

WINDOW = 256
"""LONG is about three times this."""


@pytest.mark.sglang
def test_sglang_that_was_told_to_truncate():
    with (
        sglang.replicas("--allow-auto-truncate", "--context-length", WINDOW) as (url,),
        discovering_gateway(url) as running,
    ):
        for request in (request_for("chat", LONG, 4), request_for("chat", CAPITAL, 4 * WINDOW)):
            guarded, direct = (ask(base, request, timeout=300) for base in (running.url, url))
            assert (guarded.status, direct.status) == (200, 200), guarded.body
            assert guarded.json["choices"] == direct.json["choices"]


@pytest.mark.vllm
def test_vllm_that_embeds_in_chunks_and_in_each_encoding():
    pooler = '{"pooling_type": "MEAN", "enable_chunked_processing": true, "max_embed_len": 4096}'
    flags = ("--runner", "pooling", "--convert", "embed", "--pooler-config", pooler, "--max-model-len", WINDOW)
    packed = [{"encoding_format": "base64", "embed_dtype": kind} for kind in ("float32", "float16", "fp8_e4m3")]
    with vllm.servers((*flags, "--no-enable-prefix-caching")) as (url,), discovering_gateway(url) as running:
        for fields in ({"input": LONG}, *packed):
            request = {"model": SERVED_NAME, "input": CAPITAL} | fields
            guarded, direct = (ask(base, request, "/v1/embeddings", timeout=300) for base in (running.url, url))
            assert (guarded.status, direct.status) == (200, 200), guarded.body
            assert guarded.json["data"] == direct.json["data"]
