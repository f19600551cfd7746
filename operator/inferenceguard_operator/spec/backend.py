from typing import Annotated

from pydantic import Field

from inferenceguard_operator.spec.base import PATH_PATTERN, Name, Part

ExtraPath = Annotated[str, Field(pattern=PATH_PATTERN, max_length=256)]


class ServiceRef(Part):
    name: Name
    """The Service's name, in the guard's namespace."""
    port: int = Field(ge=1, le=65535, strict=True)
    """The Service's port."""


class SecretKeyRef(Part):
    name: Name
    """The Secret's name, in the guard's namespace."""
    key: str = Field(default="api-key", min_length=1, max_length=253)
    """The key within the Secret."""


class Backend(Part):
    service: ServiceRef
    """The Service in front of the model's replicas."""
    api_key_secret_ref: SecretKeyRef | None = None
    """The engine's API key, for the guard's own questions to it. It is never added to a client's request."""
    extra_paths: list[ExtraPath] = Field(default=[], max_length=32)
    """More engine paths to let through, unjudged. /metrics matches exactly, and /custom/* matches as a prefix."""
