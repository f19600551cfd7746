"""The operator's loops, with a real Envoy and its processors on this machine, kept in step with a file."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import IO

from prometheus_client import generate_latest

from inferenceguard_cli.run.envoy import Envoy
from inferenceguard_cli.run.guards import Options, first_guards, gaps, local_guards, pickers_of
from inferenceguard_cli.run.publisher import LocalPublisher
from inferenceguard_cli.run.source import LocalSource
from inferenceguard_cli.upstreams import TRUST_ADVICE, Upstream, find_upstreams
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.processor.processors import Processors, Workers
from inferenceguard_filters.processor.tasks import cancel_and_wait
from inferenceguard_filters.programs import children, ports
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_filters.telemetry.logs import describe_bug
from inferenceguard_operator.controller.asking import ask_replicas
from inferenceguard_operator.controller.discovery import DiscoveryLoop
from inferenceguard_operator.controller.loops import Controller
from inferenceguard_operator.discovery import Discovered
from inferenceguard_operator.model import Model
from inferenceguard_operator.model.guarded import Guarded
from inferenceguard_operator.plan import plan_for
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.spec import Guard, files

_log = logging.getLogger(__name__)

_FILE_POLL_SECONDS = 0.25
_REFRESH_SECONDS = 15
_SCHEME_ADVICE = "Check its port and scheme: llm-d's needs https://, unless it has --secure-serving=false."
_PICKER_TRUST_ADVICE = (
    f"Its certificate may have been refused. {TRUST_ADVICE} If it makes its own, as llm-d's does without --cert-path, "
    "give --self-signed-picker, and leave out backend.pickerTls."
)

_Source = tuple[str | None, str | None]
"""A tokenizer and a template."""


class Gateway:
    def __init__(
        self, options: Options, source: LocalSource, publisher: LocalPublisher, envoy: Envoy, processors: Processors
    ) -> None:
        self.envoy = envoy
        self._options, self._source, self._publisher, self._processors = options, source, publisher, processors
        self._controller = Controller(source, publisher, DiscoveryLoop(self._discover, _REFRESH_SECONDS), lambda: True)
        self._tried: dict[_Source, str | None] = {}
        """Why each did not load, or None if it did."""
        self._reloaded = asyncio.Event()
        self._refused = False
        """Whether an edit has failed since the last reload. If so, even unchanged guards are reloaded."""
        self._said: set[str] = set()

    @classmethod
    @contextlib.asynccontextmanager
    async def started(cls, options: Options, log: IO[bytes] | None = None) -> AsyncIterator["Gateway"]:
        """Yields once it is listening and ready to judge. Its Unix sockets are where other users cannot reach them."""
        guards = first_guards(options)
        async with contextlib.AsyncExitStack() as stack:
            listen = ports.address_of(stack.enter_context(ports.reserve(options.listen, "--listen")))
            upstreams = await find_upstreams(url for _, url in options.upstreams)
            for picker in (upstreams.setdefault(url, Upstream(url)) for _, url in options.pickers):
                await picker.look()
                picker.tell()
            folder = stack.enter_context(children.private_folder())
            processors = Processors(Workers([ports.ANY_PORT] * options.workers, f"unix:{folder}/xds", log=log), folder)
            settings = Settings(
                gateway=listen,
                processors=tuple(processors.addresses),
                trace_collector=options.trace_collector,
                is_local=True,
            )
            publisher = LocalPublisher(settings, processors.children)
            envoy = Envoy(folder, folder / "xds", publisher, log)
            gateway = cls(options, LocalSource(options, settings, guards, upstreams), publisher, envoy, processors)
            publisher.xds.grpc.add_insecure_port(f"unix:{folder}/xds")
            stack.push_async_callback(publisher.xds.grpc.stop, None)
            await publisher.xds.grpc.start()
            await stack.enter_async_context(processors.started())
            stack.push_async_callback(envoy.close)
            await gateway._open()
            yield gateway

    @property
    def guards(self) -> Sequence[Guard]:
        return self._source.guards

    @property
    def model(self) -> Model:
        return self._controller.model

    async def scrape(self) -> bytes:
        health = generate_latest(self._controller.health.monitor)
        return await self.envoy.scrape() + await self._processors.scrape() + health

    async def serve(self) -> None:
        """Runs until cancelled. Raises if Envoy dies and no other can be started."""
        controller, source = self._controller, self._source
        jobs = (
            *(self.envoy.keep_running(), self._processors.keep_running()),
            *(controller.publish_for_ever(), controller.health.run_while_leading()),
            *(upstream.follow(source.changed) for upstream in source.upstreams.values()),
            *(self._follow_file(), self._follow_model(), self._retry_tokenizers()),
        )
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()
        finally:
            await cancel_and_wait(tasks)

    async def _open(self) -> None:
        await self._publish_and_discover()
        found = list(self._controller.discovery.learned.values())
        if found and all(one.untrusted and not one.model.engine for one in found):
            raise UserError(f"{found[0].untrusted} {TRUST_ADVICE}")
        await self._try_tokenizers(self._with_their_models(self._source.guards))
        await self._controller.publish()
        self._warn_of(self.model)
        await self.envoy.start()
        self._publisher.starting = ()
        await self._warn_of_mute_pickers()

    async def _warn_of_mute_pickers(self) -> None:
        """One that takes connections and yet fails Envoy's check most likely has the wrong scheme or authority."""
        for guard in self._source.guards:
            urls = [url for url in pickers_of(guard, self._options) if self._source.upstreams[url].is_ready]
            if urls and not await self.envoy.reaches_picker(guard.key):
                advice = _PICKER_TRUST_ADVICE if self._source.picker_tls(guard, urls[0]) else _SCHEME_ADVICE
                self._warn_once(f"The picker {urls[0]} does not answer in gRPC. {advice}")

    async def _follow_model(self) -> None:
        async for model, _ in self._controller.news():
            self._warn_of(model)

    async def _follow_file(self) -> None:
        content: bytes | None = None
        handled = content
        while True:
            await asyncio.sleep(_FILE_POLL_SECONDS)
            with self._keeping_the_last_good_guards():
                before, content = content, None
                content = files.read_bytes(self._options.file) if self._options.file else None
                # An editor may be halfway through saving, so a change counts once it has been read twice.
                if content == before and content != handled:
                    handled = content
                    await self._reload(local_guards(self._options, content))
            if content is None:
                handled = None  # A file that was missing is reloaded when it is back.

    @contextlib.contextmanager
    def _keeping_the_last_good_guards(self) -> Iterator[None]:
        """No edit that fails may end the gateway, even if it fails in a way that we did not foresee."""
        good = self._source.guards
        try:
            yield
        except Exception as error:
            cause = error if isinstance(error, UserError) else f"A change failed with {describe_bug(error)}."
            self._source.guards, self._refused = good, True
            self._source.changed.set()
            self._warn_once(f"{cause} (The last good guard stays in force.)")

    async def _reload(self, guards: Sequence[Guard]) -> None:
        if guards == self._source.guards and not self._refused:
            return
        wanted = self._with_their_models(guards)
        # What is known of the tokenizers in force stands, but for a failure that would have this edit refused.
        required = {_source_of(guard, learned) for guard, learned in wanted if _requires_tokenizer(guard)}
        known = {_source_of(*one) for one in self._with_their_models(self.guards)} & self._tried.keys()
        self._tried = {one: self._tried[one] for one in known if not (self._tried[one] and one in required)}
        self._said.clear()
        await self._try_tokenizers(wanted)
        self._source.guards = guards
        await self._publish_and_discover()
        await self._controller.publish()
        await self._publisher.until_accepted()
        self._warn_of(self.model)
        self._refused = False
        _log.info("Reloaded %s.", self._options.file)
        self._reloaded.set()

    async def _retry_tokenizers(self) -> None:
        """Those that failed get another try after each reload. One at a time leaves room for an edit that needs one."""
        while await self._reloaded.wait():
            self._reloaded.clear()
            for source, one in {_source_of(*one): one for one in self._with_their_models(self.guards)}.items():
                if self._tried.get(source):
                    with contextlib.suppress(UserError):
                        await self._try_tokenizers([one], again=True)

    async def _publish_and_discover(self) -> None:
        await self._controller.publish()
        await self._controller.discovery.finish_first_visits()

    async def _discover(self, guarded: Guarded, before: Discovered | None) -> Discovered:
        """A tokenizer that an engine names is tried before any request depends on it."""
        found = await ask_replicas(guarded, before)
        if guard := guarded.resource.guard:
            with contextlib.suppress(UserError):  # What the file names is judged when the file is read.
                await self._try_tokenizers([(guard, found.model)])
        return found

    def _with_their_models(self, guards: Sequence[Guard]) -> list[tuple[Guard, ModelPolicy]]:
        models = {key: learned.model for key, learned in self._controller.discovery.learned.items()}
        return [(guard, models.get(guard.key, ModelPolicy())) for guard in guards]

    async def _try_tokenizers(self, guards: Sequence[tuple[Guard, ModelPolicy]], *, again: bool = False) -> None:
        """One that the user named must load. One that the engine named is done without."""
        policies = [plan_for(guard, learned, ()).policy for guard, learned in guards]
        sources = [_source_of(*one) for one in guards]
        problems = {} if again else dict(self._tried)
        if new := {source: policy for source, policy in zip(sources, policies, strict=True) if source not in problems}:
            outcomes = await self._publisher.try_out(list(new.values()))
            self._tried |= zip(new, outcomes, strict=True)
            problems |= self._tried  # A retry may have ended meanwhile.
        for (guard, _), source in zip(guards, sources, strict=True):
            if not (problem := problems[source]):
                self._source.unusable_tokenizers.discard(source[0])
            elif _requires_tokenizer(guard):
                raise UserError(problem)
            else:
                self._source.unusable_tokenizers.add(source[0])
                self._warn_once(problem)

    def _warn_of(self, model: Model) -> None:
        given = {guard.key: guard for guard in self._source.guards}
        for guarded in model.guards:
            if guard := given.get(guarded.resource.key):
                for gap in gaps(guard, guarded, is_alone=len(given) == 1):
                    self._warn_once(gap if len(given) == 1 else f"{guard.metadata.name}: {gap}")

    def _warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            _log.warning(message)


def _source_of(guard: Guard, learned: ModelPolicy) -> _Source:
    model = plan_for(guard, learned, ()).policy.model
    return model.tokenizer, model.chat_template


def _requires_tokenizer(guard: Guard) -> bool:
    return bool(guard.spec.model.tokenizer or guard.spec.model.chat_template)
