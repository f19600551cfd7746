"""A dictionary in place of the API server. It takes the operator's writes, and plays the kubelet for readiness."""

import asyncio
import copy
import itertools

from inferenceguard_operator.attach import WATCHED
from inferenceguard_operator.kube.api import ApiError, StrategicPatch
from inferenceguard_operator.spec.status import Status, timestamp

STORES = {
    "InferenceGuard": "guards",
    "Service": "services",
    "EndpointSlice": "slices",
    "Pod": "pods",
    "Secret": "secrets",
}
_KINDS = {f"{kind.lower()}s": kind for kind in (*STORES, "Event", "ClusterRole")}
_KINDS |= {kind.plural: kind.name for kind in WATCHED}
_DEFAULTS = {
    "InferenceGuard": {"spec": {"backend": {"service": {"name": "llama", "port": 8000}}}},
    "Service": {"spec": {"ports": [{"port": 8000}]}},
    "EndpointSlice": {"addressType": "IPv4", "ports": [{"port": 8000}]},
    "Pod": {
        "spec": {"containers": [{"name": "engine"}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    },
}


class PaperCluster:
    def __init__(self, clock):
        self.objects, self.events = {}, []
        """The objects are by `Kind namespace/name`."""
        self.watcher = lambda body, deleted: None
        self.refusals, self.delays, self.is_down = {}, {}, False
        """What is said against a write, and how long it takes, by kind."""
        self.last_write = 0
        self._clock, self._versions = clock, itertools.count(1)

    def put(self, body):
        """Fields that it leaves out stay as they were, two levels deep."""
        kind = body["kind"]
        place = {"namespace": "" if kind == "GatewayClass" else "team"} | body["metadata"]
        title = f"{kind} {place['namespace']}/{place['name']}"
        created = {"uid": f"uid-{place['name']}-{place['namespace']}", "creationTimestamp": timestamp(self._clock())}
        old = self.objects.get(title) or _DEFAULTS.get(kind, {}) | {"metadata": place | created | {"generation": 0}}
        new = old | {key: old.get(key, {}) | one if isinstance(one, dict) else one for key, one in body.items()}
        generation = old["metadata"]["generation"] + (title not in self.objects or new.get("spec") != old.get("spec"))
        self._store(title, new | {"metadata": new["metadata"] | {"generation": generation}})
        return self.objects[title]

    def delete(self, title):
        self._store(title, self.objects[title], deleted=True)
        gone = self.objects.pop(title)
        for other, body in list(self.objects.items()):
            owners = ((one.get("kind"), one.get("uid")) for one in body["metadata"].get("ownerReferences", ()))
            if (gone["kind"], gone["metadata"]["uid"]) in owners:
                self.delete(other)

    async def call(self, method, path, body=None, **_):
        """The face of `kube.api.Api`."""
        namespaced = path.partition("/namespaces/")[2]
        namespace, plural, name = (*namespaced.split("/"), None)[:3] if namespaced else ("", *path.split("/")[-2:])
        kind = _KINDS[plural]
        title = f"{kind} {namespace}/{name}"
        await asyncio.sleep(self.delays.get(kind, 0))
        if self.is_down:
            raise ApiError(0, "Cannot reach the API server.")
        if kind in self.refusals:
            raise ApiError(403, self.refusals[kind])
        if kind == "ClusterRole":
            return {"metadata": {"name": name, "uid": "role"}}
        if name and title not in self.objects:
            raise ApiError(404, f"There is no {title}.")
        if kind == "Event":
            self.events.append(body)
        elif method == "DELETE":
            self.delete(title)
        elif isinstance(body, StrategicPatch):
            self._set_conditions(title, body["status"]["conditions"])
        elif isinstance(body, list):
            self._patch(title, body)
        else:
            self.put(body | {"metadata": body["metadata"] | {"namespace": namespace}})
        self.last_write = self._clock()
        return {}

    def _patch(self, title, operations):
        body = copy.deepcopy(self.objects[title])
        for operation in operations:
            *parent, field = operation["path"].split("/")[1:]
            holder = body[parent[0]] if parent else body
            if field == "resourceVersion" and operation["value"] != holder[field]:
                raise ApiError(409, "The object has been modified.")
            holder[field] = operation["value"]
        if body["kind"] == "InferenceGuard":
            Status.model_validate(body["status"])
        self._store(title, body)

    def _set_conditions(self, title, written):
        pod = self.objects[title]
        conditions = {one["type"]: one for one in (*pod["status"]["conditions"], *written)}
        needed = ("ContainersReady", *(gate["conditionType"] for gate in pod["spec"]["readinessGates"]))
        is_ready = all(conditions.get(kind, {}).get("status") == "True" for kind in needed)
        conditions["Ready"] = {"type": "Ready", "status": str(is_ready)}
        self._store(title, pod | {"status": pod["status"] | {"conditions": list(conditions.values())}})

    def _store(self, title, body, deleted=False):
        self.objects[title] = body = body | {"metadata": body["metadata"] | {"resourceVersion": next(self._versions)}}
        self.watcher(body, deleted)
