"""Lists and watches one kind, in one namespace or in all of them."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.kube.api import Api, ApiError, path

PAUSE_SECONDS = 0.5


@dataclass(frozen=True)
class Place:
    api_version: str
    plural: str
    namespace: str | None = None
    labels: str = ""

    @property
    def path(self) -> str:
        return path(self.api_version, self.plural, self.namespace)

    def __str__(self) -> str:
        return f"{self.plural} in {self.namespace}" if self.namespace else self.plural


class ShutOutError(ApiError):
    """A namespace has been deleted, or its admin has removed our Role. That must trouble no other namespace."""


async def listing(api: Api, place: Place, home: str) -> AsyncIterator[Json]:
    """Its pages. Raises ShutOutError or another ApiError.

    An API server that has just started refuses everything. So a refusal is believed only if it is repeated after the
    same listing has been allowed at `home`, the operator's own namespace.
    """
    for is_repeat in (False, True):
        try:
            async for page in api.pages(place.path, labelSelector=place.labels):
                yield page
            return
        except ApiError as error:
            if error.status != 403 or place.namespace in (None, home):
                raise
            if is_repeat:
                raise ShutOutError(error.status, str(error)) from None
        await api.call("GET", replace(place, namespace=home).path, labelSelector=place.labels, limit="1")


async def changes(api: Api, place: Place, version: str) -> AsyncIterator[tuple[bool, Json]]:
    """Each object that changes after that version, and whether it was deleted. It ends only by raising ApiError."""
    while True:
        async for change, body in api.watch(place.path, version, place.labels):
            version = body["metadata"]["resourceVersion"]
            if change != "BOOKMARK":
                yield change == "DELETED", body
        await asyncio.sleep(PAUSE_SECONDS)
