"""Leader election. The holder's identity includes its xDS address, so the others know where to relay."""

import argparse
import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.kube.api import Api, ApiError, path
from inferenceguard_operator.spec.status import timestamp

_log = logging.getLogger(__name__)

_DURATION_SECONDS = 15
_TRUSTED_SECONDS = 10
"""A leader that cannot renew stands down after this, well before another may take over."""
_POLL_SECONDS = 1
_RENEW_SECONDS = 3


class Lease:
    def __init__(self, api: Api, namespace: str, name: str, me: tuple[str, Address], on_change: Callable[[], None]):
        self._api, self._name, self._on_change = api, name, on_change
        self._leases = path("coordination.k8s.io/v1", "leases", namespace)
        self._address, self._identity = me[1], f"{me[0]}@{me[1]}"
        self._seen: Json = {}
        self._seen_at = self._trusted_until = 0.0

    @property
    def leading(self) -> bool:
        return self._holder == self._identity and time.monotonic() < self._trusted_until

    @property
    def other_leader(self) -> Address | None:
        try:
            address = Address.parse(self._holder.partition("@")[2])
        except argparse.ArgumentTypeError:
            return None
        return None if address == self._address else address

    async def campaign(self) -> None:
        """Runs for ever."""
        announced = (False, "")
        while True:
            try:
                await asyncio.wait_for(self._step(), _TRUSTED_SECONDS / 2)
            except (ApiError, TimeoutError) as error:
                if getattr(error, "status", 0) != 409:
                    _log.warning("Cannot read or renew the Lease: %s", str(error) or "timed out")
                    # The holder may be cut off too. It knows of faults that it could not write down meanwhile, so its
                    # time starts again when we next see the Lease.
                    self._seen_at = math.inf
            if announced != (self.leading, self._holder):
                announced = (self.leading, self._holder)
                _log.info("Leading." if self.leading else f"Following {self._holder or 'nobody'}.")
                self._on_change()
            await asyncio.sleep(_RENEW_SECONDS if self.leading else _POLL_SECONDS)

    async def release(self) -> None:
        if self.leading:
            self._trusted_until = 0
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(3):
                    await self._look()
                    if self._holder == self._identity:
                        await self._write({"holderIdentity": ""})

    @property
    def _holder(self) -> str:
        return str(self._seen.get("spec", {}).get("holderIdentity", ""))

    async def _look(self) -> None:
        found = await self._api.get(f"{self._leases}/{self._name}") or {}
        # Expiry is timed from when we saw it change, so the nodes' clocks need not agree.
        if found != self._seen or self._seen_at == math.inf:
            self._seen, self._seen_at = found, time.monotonic()

    async def _step(self) -> None:
        started = time.monotonic()
        await self._look()
        ours = self._holder == self._identity
        if ours or not self._holder or started - self._seen_at > _DURATION_SECONDS:
            now = timestamp(time.time(), "microseconds")
            spec = {"holderIdentity": self._identity, "leaseDurationSeconds": _DURATION_SECONDS, "renewTime": now}
            await self._write(spec if ours else spec | {"acquireTime": now})
            self._trusted_until = started + _TRUSTED_SECONDS

    async def _write(self, spec: Json) -> None:
        """The resourceVersion that we saw makes it fail if another replica wrote first."""
        if self._seen:
            lease = self._seen | {"spec": self._seen["spec"] | spec}
            self._seen = await self._api.call("PUT", f"{self._leases}/{self._name}", lease)
        else:
            self._seen = await self._api.call("POST", self._leases, {"metadata": {"name": self._name}, "spec": spec})
