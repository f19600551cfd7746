"""The tokenizers that a processor's guards need: loaded once each, in the background, and again if that fails."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from inferenceguard_filters.budget.jobs import PROGRAM, Load, Ready
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.counting.bounds import Proofs
from inferenceguard_filters.counting.vocabulary import Source
from inferenceguard_filters.programs.setting_names import setting
from inferenceguard_filters.workers.pool import Pool
from inferenceguard_filters.workers.process import WorkerError, exchange, started
from inferenceguard_filters.workers.queue import WorkQueue

_LOAD_SECONDS = 120
_LOADS_AT_ONCE = 4
_RETRIES_AT_ONCE = 2
"""Of those loads. A new tokenizer must not wait behind ones that keep failing."""
_FIRST_RETRY_SECONDS = 5.0
_LAST_RETRY_SECONDS = 300.0
_GRACE_SECONDS = 5


class Tokenizer:
    """One tokenizer with its template. Until it has loaded, its queue reads requests but cannot count them."""

    def __init__(self, pool: Pool, source: Source) -> None:
        self.source, self.proofs = source, Proofs()
        self.ready: Ready | None = None
        self.problem = ""
        self.queue = WorkQueue(pool, source, b"")
        self.tried = asyncio.Event()
        self._since = time.monotonic()

    async def wait_if_new(self) -> None:
        """Waits briefly for a first load, so that an edit to a guard does not let requests through uncounted."""
        if not self.tried.is_set() and (left := self._since + _GRACE_SECONDS - time.monotonic()) > 0:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.tried.wait(), left)


class Library:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.pool = Pool(PROGRAM)
        self.reader = WorkQueue(self.pool, Source.of(ModelPolicy()), b"")
        """For bodies that belong to no guard yet. It has no process until it is first used."""
        self._on_change = on_change
        self._tokenizers: dict[Source, tuple[Tokenizer, asyncio.Task[None]]] = {}
        self._vocabularies: dict[Load, asyncio.Task[bytes | WorkerError]] = {}
        self._loaders = asyncio.Semaphore(_LOADS_AT_ONCE)
        self._retries = asyncio.Semaphore(_RETRIES_AT_ONCE)

    def get(self, source: Source) -> Tokenizer:
        if source not in self._tokenizers:
            tokenizer = Tokenizer(self.pool, source)
            self._tokenizers[source] = tokenizer, asyncio.create_task(self._keep_trying(tokenizer))
        return self._tokenizers[source][0]

    def keep_only(self, sources: set[Source]) -> None:
        for source in self._tokenizers.keys() - sources:
            tokenizer, task = self._tokenizers.pop(source)
            task.cancel()
            tokenizer.queue.close()
        for load in self._vocabularies.keys() - set(map(_load_for, sources)):
            self._vocabularies.pop(load).cancel()

    async def close(self) -> None:
        tasks = [*(task for _, task in self._tokenizers.values()), *self._vocabularies.values()]
        self.keep_only(set())
        await asyncio.gather(self.pool.close(), *tasks, return_exceptions=True)

    async def _keep_trying(self, tokenizer: Tokenizer) -> None:
        delay = _FIRST_RETRY_SECONDS
        while tokenizer.source.tokenizer:
            try:
                async with self._retries if tokenizer.problem else contextlib.nullcontext():
                    await self._set_up(tokenizer)
            except WorkerError as error:
                tokenizer.problem = f"Cannot count with the tokenizer {tokenizer.source.tokenizer}: {error}."
            tokenizer.tried.set()
            self._on_change()
            if tokenizer.ready:
                break
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LAST_RETRY_SECONDS)
        tokenizer.tried.set()

    async def _set_up(self, tokenizer: Tokenizer) -> None:
        vocabulary = await self._vocabulary(_load_for(tokenizer.source))
        queue = WorkQueue(self.pool, tokenizer.source, vocabulary)
        try:
            tokenizer.ready = await queue.warm_up()
            tokenizer.queue, queue = queue, tokenizer.queue
        finally:
            queue.close()

    async def _vocabulary(self, load: Load) -> bytes:
        task = self._vocabularies.get(load)
        if task is None or (task.done() and isinstance(task.result(), WorkerError)):
            task = self._vocabularies[load] = asyncio.create_task(self._load(load))
        result = await asyncio.shield(task)
        if isinstance(result, WorkerError):
            raise result
        return result

    async def _load(self, load: Load) -> bytes | WorkerError:
        try:
            async with self._loaders, started(PROGRAM) as process, asyncio.timeout(_LOAD_SECONDS):
                return (await exchange(process, load)).payload
        except TimeoutError:
            hub = setting("HF_ENDPOINT")
            return WorkerError(f"it did not load in {_LOAD_SECONDS} seconds, so check {hub} or give a folder")
        except WorkerError as error:
            return error


def _load_for(source: Source) -> Load:
    return Load(source.tokenizer or "", source.profile.tokenizer_as_file)
