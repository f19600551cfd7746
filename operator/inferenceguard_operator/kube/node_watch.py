"""Follows Nodes, since the Pods of one that has been deleted go on looking Ready for about a minute.

Only what has been seen counts. A Node that was never listed may be too new for the watch, and one whose state cannot be
read any more may have recovered, so neither is lost.
"""

import asyncio
from collections.abc import Callable, Iterable

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.kube.api import Api
from inferenceguard_operator.kube.cache import Store
from inferenceguard_operator.kube.watch_loop import WatchLoop
from inferenceguard_operator.model.objects import Nodes

_PAGE_SIZE = 50
"""A Node lists its images, so a page of the usual size would take tens of megabytes to parse."""
_BATCH_SECONDS = 0.2


class NodeWatch:
    """It keeps one flag for each Node, and asks for a new model only when a Node with a guard's Pods matters."""

    def __init__(self, api: Api, home: str, on_change: Callable[[], None]) -> None:
        self._store = Store[bool]("v1", "nodes", lambda body, _: _is_ready(body), page_size=_PAGE_SIZE)
        self._news, self._on_change = asyncio.Event(), on_change
        self._loop = WatchLoop(api, self._store, None, home, self._news.set)
        self._in_use: set[str] = set()
        self._seen: set[str] = set()
        self._told = Nodes()

    async def run(self) -> None:
        """Runs for ever."""
        await asyncio.gather(self._loop.run(), self._pass_news_on())

    def state_of(self, names: Iterable[str]) -> Nodes:
        """From now on, only changes to these are news."""
        self._in_use = set(names)
        self._told = self._look()
        return self._told

    async def _pass_news_on(self) -> None:
        while await self._news.wait():
            self._news.clear()
            if self._look() != self._told:
                self._on_change()
            await asyncio.sleep(_BATCH_SECONDS)

    def _look(self) -> Nodes:
        if self._loop.problem or self._loop.absent:
            return Nodes(problem=self._loop.problem or "the API server has no such kind")
        ready = self._store.index()
        self._seen = {name for name in self._in_use if name in self._seen or ready.get("", name) is not None}
        return Nodes(frozenset(name for name in self._seen if not ready.get("", name)))


def _is_ready(node: Json) -> bool:
    """One that has yet to say is given the benefit of the doubt."""
    conditions = node.get("status", {}).get("conditions") or ()
    return all(one["status"] == "True" for one in conditions if one["type"] == "Ready")
