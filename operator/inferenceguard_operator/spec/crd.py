"""The CustomResourceDefinition, derived from the typed spec and status."""

from pydantic import BaseModel

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_operator.spec import API_VERSION, KIND, Guard
from inferenceguard_operator.spec.base import VALIDATIONS
from inferenceguard_operator.spec.status import Status

GROUP, _, VERSION = API_VERSION.partition("/")
PLURAL = "inferenceguards"
NAME = f"{PLURAL}.{GROUP}"

_KEPT = {
    *("type", "description", "default", "enum", "format", "pattern", "required", "minimum", "maximum"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
_COLUMNS = (
    ("Mode", "string", ".spec.mode", 0),
    ("Ready", "string", '.status.conditions[?(@.type=="Ready")].status', 0),
    ("Replicas", "integer", ".status.readyReplicas", 0),
    ("Context", "integer", ".status.contextLength", 0),
    ("Counting", "string", '.status.conditions[?(@.type=="Counting")].reason', 0),
    ("Healthy", "string", '.status.conditions[?(@.type=="Healthy")].status', 0),
    ("Address", "string", ".status.address", 1),
    ("Age", "date", ".metadata.creationTimestamp", 0),
)


def definition() -> Json:
    columns = [{"name": name, "type": kind, "jsonPath": path, "priority": wide} for name, kind, path, wide in _COLUMNS]
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema()},
    }
    names = {"kind": KIND, "plural": PLURAL, "singular": KIND.lower(), "shortNames": ["ig"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": NAME, "labels": {"gateway.networking.k8s.io/policy": "Direct"}},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def schema() -> Json:
    return {
        "description": "Guards a model server: checks token budgets, and turns silent failures into retries or errors.",
        "type": "object",
        "required": ["spec"],
        "properties": {
            "spec": _structural(Guard)["properties"]["spec"] | {"description": "What to guard, and how."},
            "status": _structural(Status) | {"description": "What the operator has made of it."},
        },
    }


def _structural(model: type[BaseModel]) -> Json:
    """Kubernetes takes a subset of JSON Schema: no references, no nulls, and a type on every field."""
    root = model.model_json_schema()
    return _convert(root, root.get("$defs", {}))


def _convert(node: Json, definitions: Json) -> Json:
    node = _flattened(node, definitions)
    result = {key: value for key, value in node.items() if key in _KEPT or key.startswith("x-kubernetes-")}
    if "description" in node:
        result["description"] = " ".join(node["description"].split())
    if "const" in node:
        result["enum"] = [node["const"]]
    for bound in ("Minimum", "Maximum"):
        if f"exclusive{bound}" in node:
            result |= {bound.lower(): node[f"exclusive{bound}"], f"exclusive{bound}": True}
    result |= _children(node, definitions)
    if (default := _default(result)) is None:
        result.pop("default", None)
    else:
        result["default"] = default
    return result


def _flattened(node: Json, definitions: Json) -> Json:
    outer = {key: value for key, value in node.items() if key not in ("$ref", "anyOf")}
    if "$ref" in node:
        inner = _flattened(definitions[node["$ref"].rpartition("/")[2]], definitions)
    elif "anyOf" in node:
        inner = _either([_flattened(option, definitions) for option in node["anyOf"] if option.get("type") != "null"])
    else:
        return node
    rules = [*inner.get(VALIDATIONS, []), *outer.get(VALIDATIONS, [])]
    return inner | outer | ({VALIDATIONS: rules} if rules else {})


def _either(options: list[Json]) -> Json:
    if len(options) == 1:
        return options[0]
    if sorted(option.get("type", "") for option in options) != ["integer", "string"]:
        raise TypeError(f"The only union that a CRD can hold is integer or string, not {options}.")
    limits = {key: value for option in options for key, value in option.items() if key != "type"}
    return limits | {"x-kubernetes-int-or-string": True}


def _children(node: Json, definitions: Json) -> Json:
    if "properties" in node:
        fields = {name: _convert(field, definitions) for name, field in node["properties"].items()}
        more = {"x-kubernetes-preserve-unknown-fields": True} if node.get("additionalProperties") is True else {}
        return {"properties": fields} | more
    if node.get("type") == "array":
        return {"items": _convert(node.get("items", {}), definitions)}
    values = node.get("additionalProperties") or next(iter(node.get("patternProperties", {}).values()), None)
    if isinstance(values, dict):
        return {"additionalProperties": _convert(values, definitions)}
    is_free = node.get("type", "object") == "object" and "x-kubernetes-int-or-string" not in node
    return {"x-kubernetes-preserve-unknown-fields": True} if is_free else {}


def _default(node: Json) -> object:
    """A part defaults to `{}`, which its fields' defaults then fill. An empty list or map is left out."""
    default = node.get("default")
    if "properties" in node and isinstance(default, dict):
        fields = node["properties"]
        stated = {name: _default(fields[name] | {"default": value}) for name, value in default.items()}
        return {name: value for name, value in stated.items() if value not in (None, fields[name].get("default"))}
    return None if default in ([], {}) else default
