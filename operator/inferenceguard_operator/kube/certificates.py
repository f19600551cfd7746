"""The certificates of xDS and the webhook. They live in two Secrets, which we make unless cert-manager does.

The chart renders none of them, so it renders the same every time.
"""

import asyncio
import base64
import datetime
import logging
import ssl
import tempfile
from pathlib import Path
from typing import Any

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.kube.api import Api, ApiError, path
from inferenceguard_operator.settings import Settings

_log = logging.getLogger(__name__)

_LIFETIME = datetime.timedelta(days=3650)
_REFRESH_SECONDS = 10
_FILES = ("ca.crt", "tls.crt", "tls.key")


class Certificates:
    def __init__(self, api: Api, settings: Settings, *, self_signed: bool) -> None:
        self.anchor: Json = {}
        """An owner reference to the release's ClusterRole. Whatever has it is removed by an uninstall."""
        self.webhook = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._api, self._settings, self._self_signed = api, settings, self_signed
        self._files: dict[str, bytes] = {}

    async def load(self) -> None:
        """Waits until there are certificates."""
        while not self._files:
            await self._refresh()
            await asyncio.sleep(0 if self._files else 1)

    async def follow(self) -> None:
        """Runs for ever. It picks up renewals, and puts back what was deleted."""
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            await self._refresh()

    def xds_credentials(self) -> grpc.ServerCredentials:
        def current() -> Any:
            ca, certificate, key = (self._files[name] for name in _FILES)
            return grpc.ssl_server_certificate_configuration([(key, certificate)], ca)

        return grpc.dynamic_ssl_server_credentials(current(), current, require_client_authentication=True)

    async def _refresh(self) -> None:
        name = self._settings.operator_name
        try:
            role = await self._api.call("GET", path("rbac.authorization.k8s.io/v1", "clusterroles", name=name))
            self.anchor = {key: role[key] for key in ("apiVersion", "kind")} | {"name": name}
            self.anchor["uid"] = role["metadata"]["uid"]
            files = await self._own_secrets() if self._self_signed else await self._read(name)
            if not all(map(files.get, _FILES)):
                _log.warning("Waiting for the Secret %s-tls to hold %s.", name, ", ".join(_FILES))
                return
            if files != self._files:
                self._use(files)
            if self._self_signed:
                await self._tell_the_api_server()
        except ApiError as error:
            if error.status != 409:
                _log.warning("Cannot set up the certificates: %s", error)

    async def _own_secrets(self) -> dict[str, bytes]:
        """Ours holds the gateway's pair too, so that two replicas that start together cannot mix authorities.

        The gateway's Secret is a copy of that pair. So it is rewritten if ours has been made anew.
        """
        operator, gateway = self._settings.operator_name, self._settings.gateway_name
        if not (files := await self._read(operator)):
            files = self._files or issue(f"{operator}.{self._settings.namespace}.svc")
            await self._create(operator, files)
        if "gateway.key" not in files:  # Nothing would renew one that cert-manager has left behind.
            raise UserError(f"Something else made the Secret {operator}-tls. Delete it and {gateway}-tls.")
        wanted = {"ca.crt": files["ca.crt"], "tls.crt": files["gateway.crt"], "tls.key": files["gateway.key"]}
        if not (found := await self._read(gateway)):
            await self._create(gateway, wanted)
        elif not wanted.items() <= found.items():
            await self._api.call("PATCH", self._secret(gateway), {"data": _encoded(wanted)})
        return files

    def _secret(self, holder: str) -> str:
        return path("v1", "secrets", self._settings.namespace, f"{holder}-tls")

    async def _read(self, holder: str) -> dict[str, bytes]:
        secret = await self._api.get(self._secret(holder)) or {}
        return {name: base64.b64decode(value or "") for name, value in secret.get("data", {}).items()}

    async def _create(self, holder: str, files: dict[str, bytes]) -> None:
        secret = {
            "metadata": {"name": f"{holder}-tls", "ownerReferences": [self.anchor]},
            "type": "kubernetes.io/tls",
            "data": _encoded(files),
        }
        await self._api.call("POST", path("v1", "secrets", self._settings.namespace), secret)

    def _use(self, files: dict[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            pem = Path(folder, "tls.pem")
            pem.write_bytes(files["tls.crt"] + b"\n" + files["tls.key"])
            self.webhook.load_cert_chain(pem)
        self._files = files

    async def _tell_the_api_server(self) -> None:
        where = path("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations", name=self._settings.release)
        bundle = base64.b64encode(self._files["ca.crt"]).decode()
        patch = [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": bundle}
            for index, hook in enumerate((await self._api.get(where) or {}).get("webhooks", ()))
            if hook["clientConfig"].get("caBundle") != bundle
        ]
        if patch:
            await self._api.call("PATCH", where, patch)


def _encoded(files: dict[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(value).decode() for name, value in files.items()}


def issue(operator_host: str) -> dict[str, bytes]:
    """A new authority and both certificates. The authority's key is thrown away, so it can sign nothing else."""
    authority = ec.generate_private_key(ec.SECP256R1())
    signing = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    hosts = x509.SubjectAlternativeName([x509.DNSName(operator_host), x509.DNSName("localhost")])
    files = {"ca.crt": _sign("authority", authority, authority, x509.BasicConstraints(True, 0), signing)}
    for file, name, *extensions in (
        ("tls", "operator", x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), hosts),
        ("gateway", "gateway", x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])),
    ):
        key = ec.generate_private_key(ec.SECP256R1())
        files[f"{file}.crt"] = _sign(name, key, authority, *extensions)
        files[f"{file}.key"] = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    return files


def _sign(name: str, key: ec.EllipticCurvePrivateKey, authority: ec.EllipticCurvePrivateKey, *extensions: Any) -> bytes:
    now = datetime.datetime.now(datetime.UTC)
    issuer, subject = (
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"inferenceguard {one}")]) for one in ("authority", name)
    )
    builder = x509.CertificateBuilder(
        issuer,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - datetime.timedelta(days=1),
        now + _LIFETIME,
    )
    identifiers = (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()),
    )
    for extension in (*extensions, *identifiers):
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
    return builder.sign(authority, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
