"""When two bodies are the same request: they ask an engine to compute the same thing."""

import hashlib
import json

import orjson

from inferenceguard_filters.contract.jsontext import Json

_DELIVERY = ("stream", "stream_options", "store", "background", "keep_alive", "priority", "service_tier")
_LABELS = ("user", "safety_identifier", "metadata", "prompt_cache_key", "request_id", "rid")
_LEFT_OUT = frozenset(("model", *_DELIVERY, *_LABELS))


def work_digest(body: Json) -> bytes:
    """It leaves out the model, which a fallback renames. Empty for a body that is nested too deeply to write."""
    work = {name: value for name, value in body.items() if name not in _LEFT_OUT and value is not None}
    try:
        text = orjson.dumps(work, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:  # As for half a surrogate pair, which is just what may crash a tokenizer.
        try:
            text = json.dumps(work, sort_keys=True).encode()
        except RecursionError:
            return b""
    return hashlib.sha256(text).digest()
