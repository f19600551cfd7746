"""Finds out which APIs a server has, without making it generate anything.

Most servers answer a GET of a route that takes only POSTs with 405, and of one that they lack with 404, so the engine
never sees the question. Only a server that makes no such difference, as llama.cpp does not, is sent an empty object.
"""

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.engine_client import EngineClient, NoAnswer

PATHS = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/v1/embeddings",
    "/v1/rerank",
    "/v1/score",
    "/v1/audio/transcriptions",
    "/tokenize",
)
_BY_GET = {405: True, 404: False}
_BY_POST = {200: True, 400: True, 415: True, 422: True, 404: False, 405: False, 501: False}


async def served_apis(client: EngineClient) -> dict[str, bool]:
    """A path that is left out is not known. It stops at the first question that gets no answer."""
    found: dict[str, bool] = {}
    try:
        by_get = {path: await _status(client, path, None) for path in PATHS}
        if 405 in by_get.values():
            return {path: _BY_GET[status] for path, status in by_get.items() if status in _BY_GET}
        for path in PATHS:
            if (is_served := _BY_POST.get(await _status(client, path, {}))) is not None:
                found[path] = is_served
    except NoAnswer:
        pass
    return found


async def _status(client: EngineClient, path: str, body: Json | None) -> int:
    async with client.ask(path, body) as response:
        return response.status
