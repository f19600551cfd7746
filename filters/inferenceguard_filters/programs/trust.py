"""Whose certificates are trusted. Envoy and our own clients get the same list, and apply the same rules to it."""

import functools
import ssl
from pathlib import Path


@functools.cache
def system_authorities() -> str:
    """In PEM. `SSL_CERT_FILE` names another file, and a system that has none gets Mozilla's list."""
    import certifi

    return Path(ssl.get_default_verify_paths().cafile or certifi.where()).read_text("ascii", errors="ignore")


@functools.lru_cache(maxsize=256)
def certificates_in(pem: bytes) -> str:
    """The certificates alone, since a private key may lie beside them. Raises ValueError if any is bad, or none."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    try:
        found = b"".join(one.public_bytes(Encoding.PEM) for one in x509.load_pem_x509_certificates(pem)).decode()
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=found)
    except (x509.InvalidVersion, ssl.SSLError) as error:
        raise ValueError(error) from None
    return found


@functools.lru_cache(maxsize=256)
def client_context(authorities: str | None, server_name: str) -> ssl.SSLContext:
    """Each name gets a context of its own, since aiohttp may pool connections by their context alone."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # As in Envoy, a chain may end at any certificate in the list, and a common name is no name.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    if pem := system_authorities() if authorities is None else authorities:
        context.load_verify_locations(cadata=pem)
    return context
