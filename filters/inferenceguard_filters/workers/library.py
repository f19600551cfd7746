"""The tokenizers that a processor's guards need: loaded once each, in the background, and again if that fails."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from inferenceguard_filters.counting.bounds import Proofs
from inferenceguard_filters.workers.jobs import Load, Ready, Source
from inferenceguard_filters.workers.pool import Lane, Pool
from inferenceguard_filters.workers.process import CountingError, exchange, started

_LOAD_SECONDS = 120
_LOADS_AT_ONCE = 4
_FIRST_RETRY_SECONDS = 5.0
_LAST_RETRY_SECONDS = 300.0
_GRACE_SECONDS = 5


class Entry:
    """One source. Until it has loaded, its lane only reads requests."""

    def __init__(self, pool: Pool, source: Source) -> None:
        self.source, self.proofs = source, Proofs()
        self.ready: Ready | None = None
        self.problem = ""
        self.vocabulary = b""
        self.lane = Lane(pool, source, b"", resident=True)
        self.tried = asyncio.Event()
        self._since = time.monotonic()

    async def wait_if_new(self) -> None:
        """Requests wait for a quick load, so that an edit to a guard lets none slip through. A slow one they pass."""
        if not self.tried.is_set() and (left := self._since + _GRACE_SECONDS - time.monotonic()) > 0:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.tried.wait(), left)


class Library:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.pool = Pool()
        self._on_change = on_change
        self._entries: dict[Source, tuple[Entry, asyncio.Task[None]]] = {}
        self._vocabularies: dict[Load, asyncio.Task[bytes | CountingError]] = {}
        self._loaders = asyncio.Semaphore(_LOADS_AT_ONCE)

    def entry(self, source: Source) -> Entry:
        if source not in self._entries:
            entry = Entry(self.pool, source)
            self._entries[source] = entry, asyncio.create_task(self._keep_trying(entry))
        return self._entries[source][0]

    def keep_only(self, sources: set[Source]) -> None:
        for source in self._entries.keys() - sources:
            entry, task = self._entries.pop(source)
            task.cancel()
            entry.lane.close()
        for load in self._vocabularies.keys() - set(map(_load_for, sources)):
            self._vocabularies.pop(load).cancel()

    async def close(self) -> None:
        tasks = [*(task for _, task in self._entries.values()), *self._vocabularies.values()]
        self.keep_only(set())
        await asyncio.gather(self.pool.close(), *tasks, return_exceptions=True)

    async def _keep_trying(self, entry: Entry) -> None:
        delay = _FIRST_RETRY_SECONDS
        while entry.source.tokenizer:
            try:
                await self._set_up(entry)
            except CountingError as error:
                entry.problem = f"Cannot count with the tokenizer {entry.source.tokenizer}: {error}."
            entry.tried.set()
            self._on_change()
            if entry.ready:
                break
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LAST_RETRY_SECONDS)
        entry.tried.set()

    async def _set_up(self, entry: Entry) -> None:
        vocabulary = await self._vocabulary(_load_for(entry.source))
        lane = Lane(self.pool, entry.source, vocabulary, resident=True)
        try:
            entry.ready = await lane.warm_up()
            entry.vocabulary, entry.lane, lane = vocabulary, lane, entry.lane
        finally:
            lane.close()

    async def _vocabulary(self, load: Load) -> bytes:
        task = self._vocabularies.get(load)
        if task is None or (task.done() and isinstance(task.result(), CountingError)):
            task = self._vocabularies[load] = asyncio.create_task(self._load(load))
        result = await asyncio.shield(task)
        if isinstance(result, CountingError):
            raise result
        return result

    async def _load(self, load: Load) -> bytes | CountingError:
        try:
            async with self._loaders, started() as process, asyncio.timeout(_LOAD_SECONDS):
                return (await exchange(process, load))[1]
        except TimeoutError:
            return CountingError(f"it did not load in {_LOAD_SECONDS} seconds, so check HF_ENDPOINT or give a folder")
        except CountingError as error:
            return error


def _load_for(source: Source) -> Load:
    return Load(source.tokenizer or "", source.profile.tokenizer_as_file)
