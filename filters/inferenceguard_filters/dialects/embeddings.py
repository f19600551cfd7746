"""OpenAI's `/v1/embeddings`."""

import re
from collections.abc import Sequence

from inferenceguard_filters.contract.jsontext import Json, as_count, as_objects
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.base import Dialect, read_prompts
from inferenceguard_filters.dialects.choices import read_usage
from inferenceguard_filters.dialects.facts import Expects
from inferenceguard_filters.dialects.request import Chat, Prompt, Request, Text
from inferenceguard_filters.dialects.update import Update

_FLOAT32 = {
    "encoding_format": ("float", "base64"),
    "embed_dtype": ("float32",),
    "output_dtype": ("float",),
    "endianness": ("native", "little"),
}
"""The options that choose how a vector is packed, and their values that leave it as little-endian float32."""
_COMPARED_INPUTS, _OPENING_CHARS, _OPENING_WORDS = 16, 200, 12
_PLAIN_WORD = re.compile(r"\b[a-z]{3,20}\b")


class Embeddings(Dialect):
    name = "embeddings"
    path = "/v1/embeddings"

    def read_request(self, body: Json) -> Request:
        is_chat = "input" not in body and isinstance(body.get("messages"), list)
        special = body.get("add_special_tokens") is not False
        float32 = all(body.get(key) in (None, *usual) for key, usual in _FLOAT32.items())
        prompts = (Chat(body, self.name, complete=False),) if is_chat else read_prompts(body.get("input"), special)
        return Request(
            prompts,
            generates=False,
            truncates=body.get("truncate_prompt_tokens") is not None,
            expects=Expects(
                float32_vectors=float32,
                min_vectors=len(prompts),
                dimensions=as_count(body.get("dimensions")),
                unrelated_inputs=are_unrelated(prompts),
            ),
        )

    def read_output(self, event: Json, so_far: Answer) -> Update | None:
        items = as_objects(event.get("data"))
        has_list = "data" in event and isinstance(event["data"], list | None)
        # Some servers leave out a field that is null.
        if not has_list or not all("embedding" in item or item.keys() <= {"object", "index"} for item in items):
            return None
        vectors, indexes = [item.get("embedding") for item in items], [item.get("index") for item in items]
        return Update(vectors=vectors, indexes=indexes, usage=read_usage(event.get("usage")))


def are_unrelated(prompts: Sequence[Prompt]) -> bool:
    """Whether two inputs open with different plain words.

    A model may read others alike: it may ignore case and accents, know no other script, or cut off where they differ.
    """
    openings = (prompt.text[:_OPENING_CHARS] for prompt in prompts[:_COMPARED_INPUTS] if isinstance(prompt, Text))
    words = [set(_PLAIN_WORD.findall(text.lower())[:_OPENING_WORDS]) for text in openings if text.isascii()]
    return any(len(one - words[0]) > 1 and len(words[0] - one) > 1 for one in words[1:])
