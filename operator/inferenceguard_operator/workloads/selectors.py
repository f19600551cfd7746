"""Kubernetes label selectors."""

from collections.abc import Iterator, Mapping

from inferenceguard_filters.contract.jsontext import Json, as_list, as_object, as_objects, as_text


def selects(selector: Json, labels: Mapping[str, object]) -> bool:
    return all(_tests(selector, labels))


def _tests(selector: Json, labels: Mapping[str, object]) -> Iterator[bool]:
    for key, value in as_object(selector.get("matchLabels")).items():
        yield labels.get(key) == value
    for test in as_objects(selector.get("matchExpressions")):
        operator, key = test.get("operator"), as_text(test.get("key"))
        holds = labels.get(key) in as_list(test.get("values")) if operator in ("In", "NotIn") else key in labels
        yield holds == (operator in ("In", "Exists"))
