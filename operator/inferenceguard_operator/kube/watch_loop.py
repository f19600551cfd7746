"""Our own loop for what kopf cannot watch: a kind that we may have no right to list, or whose CRD may come and go.

kopf tells us neither of a 403 nor of an empty listing.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.kube.api import PAGE_SIZE, Api, ApiError, path
from inferenceguard_operator.kube.cache import Store

_log = logging.getLogger(__name__)

RETRY_SECONDS = 3
_SHUT_OUT_SECONDS = 10
_PAUSE_SECONDS = 0.5


@dataclass(frozen=True)
class Scope:
    """One kind, in one namespace or in all of them."""

    api_version: str
    plural: str
    namespace: str | None = None
    labels: str = ""
    page_size: int = PAGE_SIZE

    @property
    def path(self) -> str:
        return path(self.api_version, self.plural, self.namespace)

    def __str__(self) -> str:
        return f"{self.plural} in {self.namespace}" if self.namespace else self.plural


class ShutOutError(ApiError):
    """A namespace has been deleted, or its admin has removed our Role. That must trouble no other namespace."""


async def listing(api: Api, scope: Scope, home: str) -> AsyncIterator[Json]:
    """Its pages. Raises ShutOutError or another ApiError.

    An API server that has just started refuses everything. So a refusal is believed only if it is repeated after the
    same listing has been allowed at `home`, the operator's own namespace.
    """
    for is_repeat in (False, True):
        try:
            async for page in api.pages(scope.path, size=scope.page_size, labelSelector=scope.labels):
                yield page
            return
        except ApiError as error:
            if error.status != 403 or scope.namespace in (None, home):
                raise
            if is_repeat:
                raise ShutOutError(error.status, str(error)) from None
        await api.call("GET", replace(scope, namespace=home).path, labelSelector=scope.labels, limit="1")


class WatchLoop:
    """Keeps a store filled with the objects of one scope. While it cannot list them, the store stays as it was."""

    def __init__(self, api: Api, store: Store[Any], namespace: str | None, home: str, on_change: Callable[[], None]):
        """`on_change` is called when the objects change, and when `problem` or `absent` does."""
        self.problem = ""
        """Why the last listing failed."""
        self.absent = False
        """The kind has no CRD."""
        self.tried = asyncio.Event()
        self.known = asyncio.Event()
        """Set once the store has been filled, or the namespace has been found closed to us."""
        self._api, self._store, self._home, self._on_change = api, store, home, on_change
        self._scope = Scope(store.api_version, store.plural, namespace, store.labels, store.page_size)
        self._shut_out = False

    async def run(self, before_retry: Callable[[], Awaitable[None]] | None = None) -> None:
        """Runs for ever. `before_retry` can lengthen the pause after a listing that failed."""
        while True:
            version = await self._list()
            self.tried.set()
            if version:
                with contextlib.suppress(ApiError):  # The next listing shows whether it matters.
                    await self._watch(version)
                await asyncio.sleep(_PAUSE_SECONDS)
            else:
                await asyncio.sleep(_SHUT_OUT_SECONDS if self._shut_out else RETRY_SECONDS)
                if before_retry:
                    await before_retry()

    async def _list(self) -> str | None:
        """The resource version to watch from, if it succeeded."""
        uids, version = set[str](), ""
        try:
            async for page in listing(self._api, self._scope, self._home):
                version = page["metadata"]["resourceVersion"]
                for body in page.get("items") or ():
                    uids.add(body["metadata"]["uid"])
                    if self._store.apply(body):
                        self._on_change()
        except ApiError as error:
            self._note(error)
            return None
        self._keep_only(uids, int(version))
        self._note(None)
        return version

    async def _watch(self, version: str) -> None:
        """It ends only by raising ApiError."""
        while True:
            async for change, body in self._api.watch(self._scope.path, version, self._scope.labels):
                version = body["metadata"]["resourceVersion"]
                if change != "BOOKMARK" and self._store.apply(body, deleted=change == "DELETED"):
                    self._on_change()
                if change == "DELETED":  # One watch brings its events in order, so no late one need be guarded against.
                    self._store.forget(body["metadata"]["uid"])
            await asyncio.sleep(_PAUSE_SECONDS)

    def _note(self, error: ApiError | None) -> None:
        shut_out, absent = isinstance(error, ShutOutError), error is not None and error.status == 404
        problem = str(error) if error and not (shut_out or absent) else ""
        if shut_out or absent:  # A Pod's address that is no longer followed may become another tenant's.
            self._keep_only((), math.inf)
        if shut_out and not self._shut_out:
            _log.warning("Ignoring the %s. Upgrade the chart to restore its Role: %s", self._scope, error)
        if problem and problem != self.problem:
            _log.warning("Cannot list %s, so what depends on them is left as it is: %s", self._scope, problem)
        if (problem, absent) != (self.problem, self.absent):
            self.problem, self.absent = problem, absent
            self._on_change()
        self._shut_out = shut_out
        if not (problem or absent):
            self.known.set()

    def _keep_only(self, uids: Collection[str], version: float) -> None:
        if self._store.keep_only(uids, version, within=self._scope.namespace):
            self._on_change()
