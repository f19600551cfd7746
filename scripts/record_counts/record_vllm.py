"""Records the prompt token counts of vLLM's render server. Run it with the Python of an environment that has vLLM."""

import argparse
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from random import Random

import chat_requests
import httpx
import other_requests
import recordings
from material import Json
from transformers import AutoTokenizer, PreTrainedTokenizerBase

FLAGS = ["--max-model-len", "4096", "--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1"}
START_SECONDS = 300
# Path, generator, and requests for each template.
PLAN = [
    ("/v1/chat/completions", chat_requests.chat, 140),
    ("/v1/completions", other_requests.completion, 8),
    ("/v1/responses", other_requests.response, 16),
    ("/v1/messages", other_requests.message, 16),
]


def cases(template: str) -> Iterator[Json]:
    for path, generate, total in PLAN:
        for index in range(total):
            # The id is the seed, so adding cases leaves the others as they were.
            case_id = f"{template}-{generate.__name__}-{index}"
            yield {"id": case_id, "template": template, "path": path, "request": generate(Random(case_id))}


@contextmanager
def render_server(template: str) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(Path(sys.executable).with_name("vllm")), "launch", "render", recordings.MODEL, *FLAGS]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    if file := recordings.template_file(template):
        command += ["--chat-template", file]
    with subprocess.Popen(command, env=os.environ | ENVIRONMENT, stdout=sys.stderr) as server:
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
                wait_until_up(server, client)
                yield client
        finally:
            server.terminate()


def wait_until_up(server: subprocess.Popen[bytes], client: httpx.Client) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if client.get("/health").is_success:
                return
        time.sleep(0.5)
    raise SystemExit("The render server did not start: see its log above.")


def count(client: httpx.Client, tokenizer: PreTrainedTokenizerBase, case: Json) -> Json:
    # vLLM closes the connection after a 500, so none is reused.
    body = {"model": recordings.MODEL} | case["request"]
    reply = client.post(case["path"] + "/render", json=body, headers={"connection": "close"})
    rendered = reply.json()
    if reply.is_error:
        return recordings.refusal(reply.status_code, rendered["error"]["message"])
    if isinstance(rendered, list):
        prompts = [item["token_ids"] for item in rendered]
        return {"prompt_tokens": [len(ids) for ids in prompts], "prompt": tokenizer.batch_decode(prompts)}
    return {"prompt_tokens": len(rendered["token_ids"]), "prompt": tokenizer.decode(rendered["token_ids"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=Path, help="also write the decoded prompts to this folder")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(recordings.MODEL)
    rows = []
    for template in recordings.TEMPLATES:
        with render_server(template) as client:
            rows += [case | count(client, tokenizer, case) for case in cases(template)]
    recordings.write(f"vllm-{version('vllm')}.jsonl", rows, options.prompts)


if __name__ == "__main__":
    main()
