"""From a route to the Gateways that serve it."""

from inferenceguard_filters.contract.jsontext import Json, as_objects, as_text
from inferenceguard_operator.attach.cluster import dig, namespace_of


def parent_key(route: Json, parent: Json) -> tuple[str, str, str]:
    """Kind, namespace and name, with Gateway API's defaults."""
    return parent.get("kind") or "Gateway", parent.get("namespace") or namespace_of(route), as_text(parent.get("name"))


def has_accepted(route: Json, parent: Json) -> bool:
    """A verdict on an earlier generation stands, or each edit of a route would detach its guard for a moment."""
    for entry in as_objects(dig(route, "status", "parents")):
        reported = entry.get("parentRef") or {}
        same = parent_key(route, reported) == parent_key(route, parent)
        if same and reported.get("sectionName") in (None, parent.get("sectionName")):
            verdicts = [
                one.get("status") for one in as_objects(entry.get("conditions")) if one.get("type") == "Accepted"
            ]
            if "True" in verdicts:
                return True
    return False


def listeners_of(gateway: Json, parent: Json) -> tuple[Json, ...]:
    return tuple(
        listener
        for listener in as_objects(dig(gateway, "spec", "listeners"))
        if listener.get("protocol") in ("HTTP", "HTTPS")
        and parent.get("sectionName") in (None, listener.get("name"))
        and parent.get("port") in (None, listener.get("port"))
    )
