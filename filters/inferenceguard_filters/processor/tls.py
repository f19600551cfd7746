"""Mutual TLS from a folder, such as a mounted Secret. It is read at each connection, so renewals take effect."""

from pathlib import Path
from typing import Any

import grpc


def channel_credentials(folder: Path) -> grpc.ChannelCredentials:
    return grpc.ssl_channel_credentials(*_read(folder))


def server_credentials(folder: Path) -> grpc.ServerCredentials:
    """Only a client with a certificate from the authority in ca.crt is served."""

    def current() -> Any:
        authority, key, certificate = _read(folder)
        return grpc.ssl_server_certificate_configuration([(key, certificate)], authority)

    return grpc.dynamic_ssl_server_credentials(current(), current, require_client_authentication=True)


def _read(folder: Path) -> list[bytes]:
    return [(folder / name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt")]
