"""What the watches have seen of the cluster.

kopf queues events by UID, so those of two objects that had the same name, one after the other, may arrive in any
order. A store therefore keeps objects by UID, and lets only resource versions decide which news is later.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.kube.api import PAGE_SIZE
from inferenceguard_operator.model import objects, pools
from inferenceguard_operator.model.learned import Learned
from inferenceguard_operator.model.objects import Index, Objects
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.spec import API_VERSION, crd
from inferenceguard_operator.workloads.pods import read_pod

T = TypeVar("T")


class _Entry(NamedTuple, Generic[T]):
    version: int
    namespace: str
    name: str
    item: T | None
    """None marks a deleted object until the next listing, so that a late event cannot bring it back."""


class Store(Generic[T]):
    """The objects of one kind."""

    def __init__(
        self,
        api_version: str,
        plural: str,
        read: Callable[[Json, T | None], T],
        labels: str = "",
        page_size: int = PAGE_SIZE,
    ) -> None:
        """`read` gets an object's body, and what it last made of that object."""
        self.api_version, self.plural, self.labels, self.page_size = api_version, plural, labels, page_size
        self._read = read
        self._entries: dict[str, _Entry[T]] = {}
        self._index: Index[T] | None = None

    def __contains__(self, uid: str) -> bool:
        return uid in self._entries

    def apply(self, body: Json, *, deleted: bool = False) -> bool:
        """Returns whether anything that we keep has changed."""
        metadata = body["metadata"]
        before = self._entries.get(metadata["uid"], _Entry[T](-1, "", "", None))
        version = int(metadata["resourceVersion"])
        if version < before.version or (version == before.version and not deleted):
            return False
        item = None if deleted else self._read(body, before.item)
        self._entries[metadata["uid"]] = _Entry(version, metadata.get("namespace", ""), metadata["name"], item)
        if changed := item != before.item:
            self._index = None
        return changed

    def keep_only(self, uids: Collection[str], version: float, within: str | None = None) -> set[str]:
        """Drops what a listing at `version` shows to be gone. Returns the namespaces that have changed."""
        listed = ((uid, entry) for uid, entry in self._entries.items() if within in (None, entry.namespace))
        gone = [uid for uid, entry in listed if uid not in uids and entry.version <= version]
        namespaces = {entry.namespace for entry in map(self._entries.pop, gone) if entry.item is not None}
        if namespaces:
            self._index = None
        return namespaces

    def forget(self, uid: str) -> None:
        """Drops the mark of a deleted object."""
        self._entries.pop(uid, None)

    def index(self) -> Index[T]:
        """The objects as they are now. Later events do not change it."""
        if self._index is None:
            entries = sorted(self._entries.values(), key=lambda entry: entry.version)
            self._index = Index((one.namespace, one.name, one.item) for one in entries if one.item is not None)
        return self._index


class Cache:
    def __init__(self, settings: Settings) -> None:
        self.guards = Store(API_VERSION, crd.PLURAL, objects.read_guard)
        self.services = _store("v1", "services", objects.read_service)
        self.slices = _store("discovery.k8s.io/v1", "endpointslices", objects.read_slice)
        self.pods = _store("v1", "pods", read_pod)
        self.secrets = _store("v1", "secrets", objects.read_secret, f"{objects.SECRET_LABEL}=true")
        self.pools = _store(pools.API_VERSION, pools.PLURAL, pools.read_pool)
        """It is not among those that are `watched`, since a cluster may lack the kind."""
        self.pool_problems: Mapping[str | None, str] = {}
        self._settings = settings

    def watched(self) -> list[Store[Any]]:
        secrets = [self.secrets] if self._settings.read_secrets else []
        return [self.guards, self.services, self.slices, self.pods, *secrets]

    def objects(self, learned: Mapping[str, Learned] | None = None) -> Objects:
        kinds = self.guards.index(), self.services.index(), self.slices.index(), self.pods.index(), self.secrets.index()
        return Objects(
            self._settings, *kinds, dict(learned or {}), pools=self.pools.index(), pool_problems=self.pool_problems
        )


def _store(api_version: str, plural: str, read: Callable[[Json], T], labels: str = "") -> Store[T]:
    return Store(api_version, plural, lambda body, _: read(body), labels)
