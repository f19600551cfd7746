"""A stand-in's behaviour for the cache canary: it gives back the code in its prompt, and has a prefix cache."""

import re

from rigs import engine, replicas


class RecallingModel:
    """`cached` has what it will say to each prompt that it has seen. If `stores` is set, that is what gets cached."""

    def __init__(self, otherwise=replicas.healthy):
        self.cached, self.stores, self.is_able, self._otherwise = {}, None, True, otherwise

    def __call__(self, request):
        if not (found := re.search(rb"secret code is (\w+)", request.body)):
            return self._otherwise(request)
        key = request.json["messages"][0]["content"], request.json.get("cache_salt")
        fresh = f"It is {found[1].decode()}." if self.is_able else "It is a secret."
        said = self.cached.get(key, fresh)
        self.cached.setdefault(key, self.stores or fresh)
        return engine.answer_with([said])(request)
