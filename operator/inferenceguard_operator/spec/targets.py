from typing import Literal

from inferenceguard_operator.spec.base import Name, Part


class TargetRef(Part):
    group: Literal["gateway.networking.k8s.io"] = "gateway.networking.k8s.io"
    """The API group of the route."""
    kind: Literal["HTTPRoute"] = "HTTPRoute"
    """The kind of the route."""
    name: Name
    """A route in the guard's namespace."""
    section_name: Name | None = None
    """The name of one of the route's rules. Left out: all of them."""
