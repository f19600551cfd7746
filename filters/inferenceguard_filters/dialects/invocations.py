"""DJL's and SageMaker's routes, where the body's keys say which API it is."""

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.dialects.chat import ChatCompletions
from inferenceguard_filters.dialects.completions import Completions
from inferenceguard_filters.dialects.embeddings import Embeddings
from inferenceguard_filters.dialects.text_generation import TextGeneration

# In the order in which DJL looks for them.
_BY_KEY: dict[str, Dialect] = {
    "prompt": Completions(),
    "inputs": TextGeneration(),
    "messages": ChatCompletions(),
    "input": Embeddings(),
}


class Invocations(TextGeneration):
    name = "invocations"
    path = "/invocations|/predictions/[^/]+(/[^/]+)?|/models/[^/]+/invoke"

    def for_body(self, body: Json) -> Dialect:
        return next((dialect for key, dialect in _BY_KEY.items() if key in body), self)
