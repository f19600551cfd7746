"""The real processor, as the one filter of someone else's gateway. The test plays the operator."""

import asyncio
import contextlib
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path

from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.contract.reports import POLICY_TYPE_URL
from inferenceguard_operator.plan import plan_for
from inferenceguard_operator.spec import Guard
from inferenceguard_operator.xds.server import XdsServer
from inferenceguard_operator.xds.snapshot import policy_snapshot
from rigs.gateway import COMMAND, guard_document
from rigs.processes import free_port, running

GUARD = "team/llama"


@dataclass
class Processor:
    address: str
    loop: asyncio.AbstractEventLoop
    metrics: str = field(default_factory=lambda: f"127.0.0.1:{free_port()}")
    workers: int = 1
    listens: list = field(default_factory=list)
    """Where each worker serves the bundled gateway."""
    xds: XdsServer = None
    program: object = None
    reports: list = field(default_factory=list)

    def configure(self, spec, replicas, routes, rewrites=None, passed=()):
        """Returns once the processor has the policy and has loaded its tokenizer."""
        document = guard_document(spec) | {"metadata": dict(zip(("namespace", "name"), GUARD.split("/"), strict=True))}
        policy = plan_for(Guard.model_validate(document), ModelPolicy(), replicas).policy
        attached = {"routes": tuple(routes), "passed_routes": tuple(passed), "rewrites": rewrites or {}}
        self.publish([policy.model_copy(update=attached)])

    def publish(self, policies):
        snapshot = policy_snapshot(policies)
        self.loop.call_soon_threadsafe(self.xds.publish, snapshot)
        self.program.wait_until(lambda: self._loaded(snapshot[POLICY_TYPE_URL].version), "the policy")

    def _loaded(self, version):
        latest = {report.node: report for report in self.reports if report.counting is not None}.values()
        current = [one.counting.values() for one in latest if one.policy_version == version]
        return sum(all(state.reason != "Loading" for state in states) for states in current) == self.workers


@contextlib.contextmanager
def attached_processor(*flags, workers=1):
    processor = Processor(f"127.0.0.1:{free_port()}", asyncio.new_event_loop(), workers=workers)
    control = f"127.0.0.1:{free_port()}"

    async def start():
        processor.xds = XdsServer(processor.reports.append)
        processor.xds.grpc.add_insecure_port(control)
        await processor.xds.grpc.start()

    threading.Thread(target=processor.loop.run_forever, daemon=True).start()
    asyncio.run_coroutine_threadsafe(start(), processor.loop).result()
    command = [*COMMAND, "processor", "--control-plane", control, "--attached-listen", processor.address]
    processor.listens = [f"127.0.0.1:{free_port()}" for _ in range(workers)]
    command += [f"--listen={address}" for address in processor.listens]
    command += ["--metrics", processor.metrics, "--drain-seconds", 0, *flags]
    try:
        with tempfile.TemporaryDirectory() as folder, running(command, Path(folder, "log")) as processor.program:
            yield processor
    finally:
        asyncio.run_coroutine_threadsafe(processor.xds.grpc.stop(None), processor.loop).result()
        processor.loop.call_soon_threadsafe(processor.loop.stop)
