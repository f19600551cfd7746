import httpx

from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_operator.discovery import discover_model
from rigs.llama import SERVED_NAME, llama_server


async def test_llama_server_tells_the_limit_that_it_enforces():
    with llama_server(context_length=1000) as url:  # It rounds this up, so only its own word is right.
        found = await discover_model([url.removeprefix("http://")], Access())
        refusal = httpx.post(f"{url}/v1/completions", json={"prompt": [100] * 2000}, timeout=60).json()["error"]

    assert (found.model.engine, found.model.names, found.notes) == ("llama.cpp", (SERVED_NAME,), ())
    assert found.model.context_length == refusal["n_ctx"]
    assert found.model.engine_version
    assert "<|im_start|>assistant" in found.model.chat_template
