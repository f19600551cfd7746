"""An InferencePool, cut down to what is read, and how its endpoint picker is reached."""

from collections.abc import Mapping
from dataclasses import dataclass

from inferenceguard_filters.contract.jsontext import Json, as_object, as_objects, as_text
from inferenceguard_operator.workloads.launch import launches
from inferenceguard_operator.workloads.pods import Pod

API_VERSION, PLURAL = "inference.networking.k8s.io/v1", "inferencepools"
CLEARTEXT_HTTP_2 = "kubernetes.io/h2c"
_FALSE = ("false", "f", "0")


@dataclass(frozen=True, slots=True)
class PickerRef:
    name: str
    port: int
    is_service: bool
    fails_open: bool


@dataclass(frozen=True, slots=True)
class InferencePool:
    selector: Mapping[str, str]
    ports: tuple[int, ...]
    speaks_http_1: bool
    picker: PickerRef | None

    def selects(self, pod: Pod) -> bool:
        return bool(self.selector) and self.selector.items() <= pod.labels.items()

    def ports_of(self, pod: Pod) -> tuple[int, ...]:
        return tuple(port for port in self.ports if pod.active_ports is None or port in pod.active_ports)


def read_pool(body: Json) -> InferencePool:
    spec = as_object(body.get("spec"))
    picker = as_object(spec.get("endpointPickerRef"))
    return InferencePool(
        selector=as_object(as_object(spec.get("selector")).get("matchLabels")),
        ports=tuple(port["number"] for port in as_objects(spec.get("targetPorts"))),
        speaks_http_1=spec.get("appProtocol") != CLEARTEXT_HTTP_2,
        picker=_picker(picker) if picker else None,
    )


def _picker(reference: Json) -> PickerRef:
    return PickerRef(
        name=as_text(reference.get("name")),
        port=as_object(reference.get("port")).get("number", 0),
        is_service=reference.get("kind", "Service") == "Service" and not reference.get("group"),
        fails_open=reference.get("failureMode") == "FailOpen",
    )


def serves_tls(picker: Pod, *, is_declared_cleartext: bool) -> bool:
    """A pool does not say. llm-d's picker and the Inference Extension's do, unless a flag turns it off.

    Their flags come before what the Service declares, because llm-d's chart declares cleartext in either case.
    """
    commands = [launch for container in picker.spec["containers"] for launch in launches(container)]
    if any((one.text("--secure-serving") or "").lower() in _FALSE for one in commands):
        return False
    return not is_declared_cleartext or any(one.setting("--pool-name", "--secure-serving") for one in commands)
