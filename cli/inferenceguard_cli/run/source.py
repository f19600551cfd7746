"""The guards and the upstreams of `run`, as the objects that a cluster would hold.

Each guard has a Service of its own name. Each upstream is a bare Pod behind it, named after its address.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from inferenceguard_cli.run.guards import Options, pickers_of, upstreams_of
from inferenceguard_cli.upstreams import Upstream, Url
from inferenceguard_filters.contract.policy.access import Tls
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.controller.loops import ObjectSource
from inferenceguard_operator.model.learned import Learned
from inferenceguard_operator.model.objects import Endpoint, Index, Objects, Resource, Service, Slice
from inferenceguard_operator.plan import PickerServer
from inferenceguard_operator.settings import Settings
from inferenceguard_operator.spec import Guard
from inferenceguard_operator.spec.backend import BackendTls, CaSecretRef, SecretKeyRef, ServiceRef
from inferenceguard_operator.workloads.pods import Pod, read_pod

_PORT = 80
_SERVICE = Service(is_external_name=False, port_names={_PORT: ""}, selector={}, owner_uids=(), detached=False)
_SECRET = SecretKeyRef(name="flags")
_AUTHORITIES = CaSecretRef(name=_SECRET.name)


class LocalSource(ObjectSource):
    def __init__(
        self, options: Options, settings: Settings, guards: Sequence[Guard], upstreams: Mapping[Url, Upstream]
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
        secret[_AUTHORITIES.key] = (self._options.authorities or "").encode()
        return Objects(
            self._settings,
            guards=Index((one.namespace, one.name, one) for one in resources),
            services=Index((one.namespace, one.name, _SERVICE) for one in resources),
            slices=Index((space, f"{name}/{at}", _slice(name, at)) for space, name, at, _ in replicas),
            pods=Index((space, str(at), _pod(at, is_ready)) for space, _, at, is_ready in replicas),
            secrets=Index((one.namespace, _SECRET.name, secret) for one in resources),
            learned={uid: self._usable(one) for uid, one in learned.items()},
            hosts={guard.key: self._hosts(guard) for guard in self.guards},
            pickers={one.key: self._ready_pickers(one) for one in self.guards if pickers_of(one, self._options)},
        )

    def picker_tls(self, guard: Guard, url: Url) -> Tls | None:
        """What its certificate is verified by, if it is."""
        wanted, authorities = guard.spec.backend.picker_tls, self._options.authorities
        if not url.is_tls or not (wanted or (authorities and not self._options.self_signed_picker)):
            return None
        return Tls(authorities=authorities, server_name=(wanted and wanted.server_name) or url.address.host)

    def _ready_pickers(self, guard: Guard) -> tuple[PickerServer, ...]:
        found = (self.upstreams[url] for url in pickers_of(guard, self._options))
        ready = {one.address: one.given for one in found if one.address and one.is_ready}
        return tuple(PickerServer(at, url.is_tls, self.picker_tls(guard, url)) for at, url in ready.items())

    def _hosts(self, guard: Guard) -> dict[str, str]:
        urls = upstreams_of(guard, self._options)
        return {str(address): url.host for url in urls if (address := self.upstreams[url].address)}

    def _tls(self, guard: Guard) -> BackendTls | None:
        """The URLs and --ca-file decide. The file may add a `serverName`."""
        if not any(url.is_tls for url in upstreams_of(guard, self._options)):
            return None
        authorities = _AUTHORITIES if self._options.authorities else None
        return (guard.spec.backend.tls or BackendTls()).model_copy(update={"ca_secret_ref": authorities})

    def _resource(self, guard: Guard, age: int) -> Resource:
        """The first in the file counts as the oldest. A guard that is alone serves every host."""
        name, spec = guard.metadata.name, guard.spec
        secret = _SECRET if self._options.api_key else None
        references = {
            "service": ServiceRef(name=name, port=_PORT),
            "inference_pool": None,
            "api_key_secret_ref": secret,
            "tls": self._tls(guard),
        }
        hostnames = spec.hostnames if len(self.guards) > 1 else []
        changes = {"backend": spec.backend.model_copy(update=references), "hostnames": hostnames, "target_refs": []}
        served = guard.model_copy(update={"spec": spec.model_copy(update=changes)})
        return Resource(guard.metadata.namespace, name, guard.key, f"{age:09}", 1, "", {}, served, None)

    def _usable(self, learned: Learned) -> Learned:
        if learned.model.tokenizer not in self.unusable_tokenizers:
            return learned
        return replace(learned, model=learned.model.model_copy(update={"tokenizer": None}))


def _slice(service: str, at: Address) -> Slice:
    endpoint = Endpoint(at.host, pod=str(at), ready=True)
    return Slice(service, manager="", address_type="", ports={"": at.port}, endpoints=(endpoint,))


def _pod(at: Address, is_ready: bool) -> Pod:
    status = {"podIP": at.host, "conditions": [{"type": "Ready", "status": str(is_ready)}]}
    return read_pod({"metadata": {"name": str(at), "uid": str(at)}, "spec": {"containers": []}, "status": status})
