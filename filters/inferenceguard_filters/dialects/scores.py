"""Rerank and score, as vLLM, SGLang, llama.cpp, Jina and Cohere spell them."""

from typing import Any

from inferenceguard_filters.contract.jsontext import Json, as_list, as_object, as_objects, as_text
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.base import Dialect, UnreadableError, count_nulls
from inferenceguard_filters.dialects.choices import read_usage
from inferenceguard_filters.dialects.request import Request, Text
from inferenceguard_filters.dialects.update import Delta, Finish, Update, Usage

_INPUTS = ("query", "queries", "text_1", "data_1", "documents", "texts", "items", "text_2", "data_2")
_LISTS = ("results", "data", "scores")


class Scores(Dialect):
    name = "scores"
    path = "(/v[12])?/(rerank|reranking|score)"

    def read_request(self, body: Json) -> Request:
        given = [item for key in _INPUTS if (value := body.get(key)) for item in as_list(value) or [value]]
        texts = (as_text(item) or as_text(as_object(item).get("text")) for item in given)
        if len(given) < 2:
            raise UnreadableError
        # Engines pair the query with each document, and cut the pair, in ways of their own. So no length is refused.
        return Request(tuple(map(Text, texts)), generates=False, truncates=True)

    def read_event(self, payload: Any, so_far: Answer) -> Update | None:
        return super().read_event({"results": payload} if isinstance(payload, list) else payload, so_far)

    def read_output(self, event: Json, so_far: Answer) -> Update | None:
        listed = next((event[key] for key in _LISTS if isinstance(event.get(key), list)), None)
        if listed is None:
            return None
        scores = [item.get("relevance_score", item.get("score", 0)) for item in as_objects(listed)]
        scores += [score for row in listed for score in as_list(row)]
        flaw = "A score is null or NaN." if count_nulls(scores) else None
        usage = read_usage(event.get("usage")) or Usage()
        return Update([Delta(other=True, finish=Finish.STOP)], Usage(usage.prompt_tokens, 0), flaw=flaw)
