"""Loads a tokenizer with transformers. That takes seconds and much memory, so a process does it once and exits."""

import json
import os
import threading
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors
from tokenizers import Tokenizer

from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.policy import sampling
from inferenceguard_filters.counting import inspection
from inferenceguard_filters.counting.vocabulary import LoadError, Vocabulary
from inferenceguard_filters.programs.setting_names import setting

_FILES = [
    *("config.json", "params.json", "tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json"),
    *("vocab.txt", "merges.txt", "added_tokens.json", "special_tokens_map.json", "chat_template.jinja"),
    *("additional_chat_templates/*.jinja", "generation_config.json"),
]
_PATIENCE_WHEN_CACHED_SECONDS = 3


def load(tokenizer: str, as_file: bool) -> Vocabulary:
    """`tokenizer` is an absolute folder or a hub id. `as_file` keeps the text splitting of tokenizer.json."""
    folder = Path(tokenizer) if Path(tokenizer).is_absolute() else _fetch(tokenizer)
    loaded = _open(folder)
    backend = loaded.backend_tokenizer
    backend.no_truncation()
    backend.no_padding()
    if as_file and (folder / "tokenizer.json").is_file():
        original = Tokenizer.from_file(str(folder / "tokenizer.json"))
        if original.pre_tokenizer and type(original.pre_tokenizer) is not type(backend.pre_tokenizer):
            backend.pre_tokenizer, backend.normalizer = original.pre_tokenizer, original.normalizer
    text = backend.to_str()
    description, added = json.loads(text), backend.encode("").ids
    templates = loaded.chat_template or {}
    return Vocabulary(
        text,
        fast=inspection.fast_agrees(text, backend, description),
        expansion=inspection.expansion_of(description, len(added)),
        boundaries=inspection.boundaries_of(description),
        added=len(added),
        adds_bos=added[:1] == [loaded.bos_token_id],
        special_tokens={name: token for name, token in loaded.special_tokens_map.items() if isinstance(token, str)},
        templates={"default": templates} if isinstance(templates, str) else dict(templates),
        model_type=_model_type(folder, backend),
        sampling_defaults=_sampling_defaults(folder),
    )


def _fetch(hub_id: str) -> Path:
    """Returns a folder in the hub's cache. transformers would take the id for a relative folder, if one exists."""
    name, _, revision = hub_id.partition("@")

    def snapshot(offline: bool) -> Path | Exception:
        try:
            options: Any = {"revision": revision or None, "allow_patterns": _FILES, "local_files_only": offline}
            return Path(huggingface_hub.snapshot_download(name, **options))
        except Exception as error:
            return error

    cached, results = snapshot(offline=True), []
    usable = isinstance(cached, Path) and (cached / "tokenizer_config.json").exists()
    download = threading.Thread(target=lambda: results.append(snapshot(offline=False)), daemon=True)
    download.start()
    download.join(_PATIENCE_WHEN_CACHED_SECONDS if usable else None)
    for result in (*results, *([cached] if usable else [])):
        if isinstance(result, Path):
            return result
    raise LoadError(_hub_problem(results[0]))


def _hub_problem(error: Path | Exception) -> str:
    token, hub = setting("HF_TOKEN"), setting("HF_ENDPOINT")
    if isinstance(error, errors.GatedRepoError):
        whose = f"the account of {token}" if os.environ.get("HF_TOKEN") else f"an account, and put its token in {token}"
        return f"the model is gated, so accept its licence on Hugging Face with {whose}"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the model has no such revision, so check what follows the @"
    if isinstance(error, errors.HFValidationError):
        return "it is not a Hugging Face id, so write it as owner/name or give an absolute folder"
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.RepositoryNotFoundError) or status in (401, 403, 404):
        return f"Hugging Face shows no such model, so check the id, or set {token} if it is private or gated"
    if isinstance(error, PermissionError) or getattr(error, "filename", None):
        return f"the download cannot be saved, so set {setting('HF_HOME')} to a writable folder"
    return f"Hugging Face cannot be reached and has no copy in the cache, so check {hub} or give a folder"


def _open(folder: Path) -> Any:
    if not folder.is_dir():
        raise LoadError("there is no such folder, so give the one that holds tokenizer.json")
    if not any((folder / name).is_file() for name in ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt")):
        raise LoadError("it has no tokenizer.json, so name the original model, not a GGUF file or an adapter")
    from transformers import AutoTokenizer  # Only now, so that the mistakes above are reported at once.

    try:
        loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise LoadError("it needs code of its own, which is never run, so name one with a tokenizer.json") from None
        cause = " ".join(str(error).split())[:120]
        raise LoadError(f"its files cannot be read ({cause}), so copy them again from the model") from None
    if not hasattr(loaded, "backend_tokenizer"):
        raise LoadError("it has no tokenizer.json, so name a copy of the model that has one")
    return loaded


def _sampling_defaults(folder: Path) -> dict[str, float]:
    try:
        return sampling.settings_in(jsontext.parse_object((folder / "generation_config.json").read_bytes()))
    except OSError:
        return {}


def _model_type(folder: Path, backend: Any) -> str:
    if backend.token_to_id("<|channel|>") is not None and backend.token_to_id("<|constrain|>") is not None:
        return "gpt_oss"
    # Mistral's own format has params.json beside the weights, and engines then prefer Mistral's renderer.
    if backend.token_to_id("[INST]") is not None and (folder / "params.json").exists():
        return "mistral_common"
    try:
        return str(json.loads((folder / "config.json").read_bytes())["model_type"])
    except (OSError, ValueError, KeyError, TypeError):
        return ""
