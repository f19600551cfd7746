"""The guards and the upstreams of `run`, as the objects that a cluster would hold.

Each guard has a Service of its own name. Each upstream is a bare Pod behind it, named after its address.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from inferenceguard_cli.run.guards import Options, upstreams_of
from inferenceguard_cli.upstreams import TIMED_OUT, probe
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.controller.loops import Source
from inferenceguard_operator.model.learned import Learned
from inferenceguard_operator.model.objects import Endpoint, Index, Objects, Resource, Service, Slice
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.spec import Guard
from inferenceguard_operator.spec.backend import SecretKeyRef, ServiceRef
from inferenceguard_operator.workloads.pods import Pod, read_pod

_log = logging.getLogger(__name__)

_UP_POLL_SECONDS = 2
_DOWN_POLL_SECONDS = 0.5
_MAX_TIMEOUTS = 3
"""In a row. One may only mean that the server is busy."""
_PORT = 80
_SERVICE = Service(is_external_name=False, port_names={_PORT: ""}, selector={}, owner_uids=(), detached=False)
_SECRET = SecretKeyRef(name="api-key")


class Upstream:
    """It is ready for as long as it takes connections."""

    def __init__(self, given: Address) -> None:
        self.given = given
        self.address: Address | None = None
        """With its name resolved."""
        self.problem: str | None = None
        self.is_ready = True
        self._timeouts = 0

    async def look(self) -> None:
        address, problem = await probe(self.given)
        if address is None and self.address:  # A server may well outlive a failure of DNS.
            address, problem = await probe(self.address)
        self.address = (self.address or address) if problem else address
        self.problem, self._timeouts = problem, self._timeouts + 1 if problem == TIMED_OUT else 0
        self.is_ready = not problem or (self.is_ready and 0 < self._timeouts < _MAX_TIMEOUTS)

    def tell(self) -> None:
        if self.problem:
            _log.warning("Cannot reach http://%s: %s.", self.given, self.problem)
        else:
            _log.info("http://%s answers at %s.", self.given, self.address)

    async def follow(self, changed: asyncio.Event) -> None:
        while True:
            await asyncio.sleep(_UP_POLL_SECONDS if self.is_ready else _DOWN_POLL_SECONDS)
            before = (self.address, self.is_ready)
            await self.look()
            if (self.address, self.is_ready) != before:
                self.tell()
                changed.set()


async def find_upstreams(options: Options) -> dict[Address, Upstream]:
    """At least one must answer."""
    found = {given: Upstream(given) for _, given in options.upstreams}
    await asyncio.gather(*(one.look() for one in found.values()))
    if len(failing := [one for one in found.values() if one.problem]) == len(found):
        causes = "; ".join(f"http://{one.given}: {one.problem}" for one in failing)
        raise UserError(f"Cannot reach {causes}. Start the model server, or correct --upstream.")
    for upstream in failing:
        upstream.tell()
    return found


class LocalSource(Source):
    def __init__(
        self, options: Options, settings: Settings, guards: Sequence[Guard], upstreams: Mapping[Address, Upstream]
    ) -> None:
        super().__init__()
        self.guards, self.upstreams = guards, upstreams
        self.unusable_tokenizers: set[str | None] = set()
        """An engine may name a folder that only it has."""
        self._options, self._settings = options, settings

    def objects(self, learned: Mapping[str, Learned]) -> Objects:
        resources = [self._resource(guard, age) for age, guard in enumerate(self.guards)]
        replicas = [
            (guard.metadata.namespace, guard.metadata.name, upstream.address, upstream.is_ready)
            for guard in self.guards
            for given in upstreams_of(guard, self._options)
            if (upstream := self.upstreams[given]).address
        ]
        secret = {_SECRET.key: (self._options.api_key or "").encode(errors="replace")}
        return Objects(
            self._settings,
            guards=Index((one.namespace, one.name, one) for one in resources),
            services=Index((one.namespace, one.name, _SERVICE) for one in resources),
            slices=Index((space, f"{name}/{at}", _slice(name, at)) for space, name, at, _ in replicas),
            pods=Index((space, str(at), _pod(at, is_ready)) for space, _, at, is_ready in replicas),
            secrets=Index((one.namespace, _SECRET.name, secret) for one in resources),
            learned={uid: self._usable(one) for uid, one in learned.items()},
        )

    def _resource(self, guard: Guard, age: int) -> Resource:
        """The first in the file counts as the oldest. A guard that is alone serves every host."""
        name, spec = guard.metadata.name, guard.spec
        secret = _SECRET if self._options.api_key else None
        references = {"service": ServiceRef(name=name, port=_PORT), "api_key_secret_ref": secret}
        hostnames = spec.hostnames if len(self.guards) > 1 else []
        changes = {"backend": spec.backend.model_copy(update=references), "hostnames": hostnames, "target_refs": []}
        served = guard.model_copy(update={"spec": spec.model_copy(update=changes)})
        return Resource(guard.metadata.namespace, name, guard.key, f"{age:09}", 1, "", {}, served, None)

    def _usable(self, learned: Learned) -> Learned:
        if learned.model.tokenizer not in self.unusable_tokenizers:
            return learned
        return replace(learned, model=learned.model.model_copy(update={"tokenizer": None}))


def _slice(service: str, at: Address) -> Slice:
    return Slice(
        service, manager="", address_type="", ports={"": at.port}, endpoints=(Endpoint(at.host, str(at), True),)
    )


def _pod(at: Address, is_ready: bool) -> Pod:
    status = {"podIP": at.host, "conditions": [{"type": "Ready", "status": str(is_ready)}]}
    return read_pod({"metadata": {"name": str(at), "uid": str(at)}, "spec": {"containers": []}, "status": status})
