from typing import Annotated

from pydantic import Field

from inferenceguard_operator.spec.base import PATH_PATTERN, Name, Part, Rule

ExtraPath = Annotated[str, Field(pattern=PATH_PATTERN, max_length=256)]


class ServiceRef(Part):
    name: Name
    """The Service's name, in the guard's namespace."""
    port: int = Field(ge=1, le=65535, strict=True)
    """The Service's port."""


class PoolRef(Part):
    name: Name
    """The InferencePool's name, in the guard's namespace."""


class SecretKeyRef(Part):
    name: Name
    """The Secret's name, in the guard's namespace."""
    key: str = Field(default="api-key", min_length=1, max_length=253)
    """The key within the Secret."""


class CaSecretRef(SecretKeyRef):
    key: str = Field(default="ca.crt", min_length=1, max_length=253)
    """The key within the Secret."""


class BackendTls(Part):
    ca_secret_ref: CaSecretRef | None = None
    """The authorities of the replicas' certificates, in PEM. The Secret needs the label
    `inferenceguard.io/api-key: "true"`. Left out, the system's authorities are trusted."""
    server_name: Name | None = None
    """The name that every replica's certificate must bear, which is also sent as SNI. Left out, it is
    `NAME.NAMESPACE.svc`, after the Service or the pool."""


class PickerTls(BackendTls):
    ca_secret_ref: CaSecretRef | None = None
    """As in `tls`."""
    server_name: Name | None = None
    """Left out, it is `NAME.NAMESPACE.svc`, after the picker's Service."""


class Backend(Part):
    service: ServiceRef | None = None
    """The Service in front of the model's replicas."""
    inference_pool: PoolRef | None = None
    """In place of service: the InferencePool of the replicas. Its endpoint picker then chooses among the sound ones."""
    api_key_secret_ref: SecretKeyRef | None = None
    """The engine's API key, for the guard's own questions to it. It is never added to a client's request."""
    tls: BackendTls | None = None
    """Speak TLS to the replicas, and verify their certificates. `{}` trusts the system's authorities."""
    picker_tls: PickerTls | None = None
    """Verify the endpoint picker's certificate. Left out, any is taken, since llm-d's makes its own."""
    extra_paths: list[ExtraPath] = Field(default=[], max_length=32)
    """More engine paths to let through, unjudged. /metrics matches exactly, and /custom/* matches as a prefix."""

    @property
    def name(self) -> str:
        """That of the Service, or of the pool."""
        target = self.service or self.inference_pool
        assert target
        return target.name


ONE_TARGET = Rule(
    "has(self.service) != has(self.inferencePool)",
    "give one of service and inferencePool",
    lambda backend: (backend.service is None) != (backend.inference_pool is None),
)
