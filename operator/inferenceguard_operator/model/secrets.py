"""Follows a guard's references to Secrets, of which the operator sees only those with its label."""

from inferenceguard_operator.model.guarded import Problem
from inferenceguard_operator.model.objects import SECRET_LABEL, Objects
from inferenceguard_operator.spec.backend import SecretKeyRef


def secret_value(objects: Objects, namespace: str, wanted: SecretKeyRef) -> bytes | Problem:
    if (secret := objects.secrets.get(namespace, wanted.name)) is None:
        where = f"{wanted.name} in {namespace}"
        return Problem("SecretNotFound", f"There is no Secret {where} with the label {SECRET_LABEL}=true.")
    if wanted.key not in secret:
        return Problem("SecretNotFound", f"The Secret {wanted.name} has no key {wanted.key}.")
    return secret[wanted.key]
