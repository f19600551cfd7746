"""SmolLM2 as a model that reasons, as far as an engine can tell.

The weights stay as they are, and two tokens get new spellings. The model begins a list with "Here are...", and puts a
blank line after that. "Here" is now spelled `<think>` and the blank line `</think>`, so the engine's own reasoning
parser takes that first line for a thought. With `open_thought`, the template writes `<think>` in the model's place.
"""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from rigs.cache import cached
from rigs.llama import llama_server
from rigs.real import sglang, vllm
from rigs.smollm import tokenizer_folder

_SPELLINGS = {"Here": "<think>", "ĊĊ": "</think>"}
_TEMPLATE = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\n' }}"
    "{% if message.reasoning_content %}{{ '<think>' + message.reasoning_content + '</think>' }}{% endif %}"
    "{{ message.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% if open_thought %}<think>{% endif %}{% endif %}"
)


def reasoning_tokenizer() -> Path:
    return cached("smollm/reasoning-tokenizer", _write)


def _write(folder: Path) -> None:
    files = {file.name: json.loads(file.read_bytes()) for file in tokenizer_folder().glob("*.json")}
    tokenizer, config = files["tokenizer.json"], files["tokenizer_config.json"]
    model, plain = (
        tokenizer["model"],
        dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False),
    )
    for old, new in _SPELLINGS.items():
        number = model["vocab"][new] = model["vocab"].pop(old)
        tokenizer["added_tokens"].append({"id": number, "content": new, **plain})
        config["added_tokens_decoder"][str(number)] = {"content": new, **plain}
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    model["merges"] = [pair for pair in pairs if not _SPELLINGS.keys() & {*pair, "".join(pair)}]
    config["chat_template"] = _TEMPLATE
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


@contextlib.contextmanager
def reasoning_engine(engine: str) -> Iterator[str]:
    """Yields the base URL of "vllm", "sglang" or "llama.cpp", with its reasoning parser on."""
    tokenizer = reasoning_tokenizer()
    with contextlib.ExitStack() as stack:
        if engine == "vllm":
            yield stack.enter_context(vllm.servers(("--tokenizer", tokenizer, "--reasoning-parser", "qwen3")))[0]
        elif engine == "sglang":
            yield stack.enter_context(sglang.replicas("--tokenizer-path", tokenizer, "--reasoning-parser", "qwen3"))[0]
        else:
            yield stack.enter_context(llama_server(tokenizer=tokenizer))
