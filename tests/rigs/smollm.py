"""SmolLM2-135M-Instruct: its files from the hub, and their conversion to GGUF without torch."""

import json
import re
import shutil
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np
import safetensors

from rigs.cache import cached

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
"""It has the same tokenizer and chat template."""


def tokenizer_folder() -> Path:
    """A folder of plain files, with no links into the hub's cache, so that a pod can mount it."""

    def download(folder: Path) -> None:
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
            (folder / name).write_bytes(_hub_file(name).read_bytes())

    return cached("smollm/tokenizer", download)


def model_folder() -> Path:
    """The tokenizer and the weights, as vLLM and SGLang load them."""

    def download(folder: Path) -> None:
        for file in [*tokenizer_folder().glob("*.json"), _hub_file("model.safetensors")]:
            shutil.copyfile(file, folder / file.name)

    return cached("smollm/model", download)


def gguf_file(
    poisoned: bool = False, rope_theta: int | None = None, model: str = MODEL, tokenizer: Path | None = None
) -> Path:
    """The poisoned model has one NaN in its final norm: it loads, looks healthy and repeats one token.

    With another `rope_theta` than its own 100,000, the model stays fluent and gives other answers.
    """
    name = ("poisoned-f32" if poisoned else "healthy-f32") + (f"-theta-{rope_theta}" if rope_theta else "")
    name += "" if model == MODEL else f"-{model.partition('/')[2]}"
    name += f"-{tokenizer.name}" if tokenizer else ""

    def convert(folder: Path) -> None:
        _convert(folder / "model.gguf", poisoned, rope_theta, model, tokenizer or tokenizer_folder())

    return cached(f"smollm/{name}", convert) / "model.gguf"


def _hub_file(name: str, model: str = MODEL) -> Path:
    return Path(huggingface_hub.hf_hub_download(model, name))


def _convert(target: Path, poisoned: bool, rope_theta: int | None, model: str, tokenizer: Path) -> None:
    config = json.loads(_hub_file("config.json", model).read_bytes()) | (
        {"rope_theta": rope_theta} if rope_theta else {}
    )
    writer = gguf.GGUFWriter(target, "llama")
    _add_shape(writer, config)
    _add_tokenizer(writer, config, tokenizer)
    _add_weights(writer, config, poisoned, model)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: dict, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    kinds = gguf.TokenType
    added = {
        one["content"]: kinds.CONTROL if one["special"] else kinds.USER_DEFINED for one in tokenizer["added_tokens"]
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([added.get(token, kinds.NORMAL) for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"])


def _add_weights(writer: gguf.GGUFWriter, config: dict, poisoned: bool, model: str) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in sorted(safetensors.deserialize(_hub_file("model.safetensors", model).read_bytes())):
        # numpy has no bfloat16, which is the upper half of a float32.
        weights = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4").reshape(tensor["shape"])
        if re.search(r"\.[qk]_proj\.", name):
            # transformers rotates a head's first half against its second; llama.cpp rotates neighbouring rows.
            weights = weights.reshape(-1, 2, head_size // 2, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        if poisoned and name == "model.norm.weight":
            weights[0] = np.nan
        # Left as float32: conda-forge's build has no half-precision instructions, and runs float16 at half the speed.
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)
