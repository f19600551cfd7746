"""Follows `backend.tls` to the authorities and the name by which replicas are verified, and a picker likewise."""

from inferenceguard_filters.contract.policy.access import Tls
from inferenceguard_filters.programs import trust
from inferenceguard_operator.model.guarded import Problem
from inferenceguard_operator.model.objects import Objects
from inferenceguard_operator.model.secrets import secret_value
from inferenceguard_operator.spec import Guard
from inferenceguard_operator.spec.backend import SecretKeyRef

_NOBODY_IS_TRUSTED = "No replica is trusted meanwhile, so requests get a 503."


def resolve_tls(guard: Guard, objects: Objects) -> tuple[Tls | None, Problem | None]:
    """Authorities that cannot be read are never replaced by the system's, nor TLS by plain HTTP."""
    namespace, backend = guard.metadata.namespace, guard.spec.backend
    if (wanted := backend.tls) is None:
        return None, None
    hosts = dict(objects.hosts.get(guard.key, {}))
    name = wanted.server_name or ("" if objects.settings.is_local else usual_server_name(guard))
    found = _authorities(objects, namespace, wanted.ca_secret_ref) if wanted.ca_secret_ref else None
    if isinstance(found, Problem):
        problem = found._replace(message=f"{found.message} {_NOBODY_IS_TRUSTED}")
        return Tls(authorities="", server_name=name, hosts=hosts), problem
    return Tls(authorities=found, server_name=name, hosts=hosts), None


def resolve_picker_tls(guard: Guard, objects: Objects, service: str) -> Tls | Problem | None:
    namespace = guard.metadata.namespace
    if (wanted := guard.spec.backend.picker_tls) is None:
        return None
    found = _authorities(objects, namespace, wanted.ca_secret_ref) if wanted.ca_secret_ref else None
    if isinstance(found, Problem):
        return found._replace(message=f"{found.message} The endpoint picker counts as down meanwhile.")
    return Tls(authorities=found, server_name=wanted.server_name or f"{service}.{namespace}.svc")


def usual_server_name(guard: Guard) -> str:
    return f"{guard.spec.backend.name}.{guard.metadata.namespace}.svc"


def _authorities(objects: Objects, namespace: str, wanted: SecretKeyRef) -> str | Problem:
    """They are checked here, because Envoy would refuse every guard's clusters over one bad certificate."""
    if isinstance(pem := secret_value(objects, namespace, wanted), Problem):
        return pem
    try:
        return trust.certificates_in(pem)
    except ValueError:
        return Problem("Invalid", f"{wanted.key} in the Secret {wanted.name} must hold certificates in PEM.")
