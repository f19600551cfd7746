"""Makes a stand-in engine speak TLS, with a certificate that a test can replace while it runs."""

import itertools
import ssl
from pathlib import Path

from rigs.certificates import Authority


class Issuer:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._authority, self._numbers = folder, Authority(folder), itertools.count()
        self.ca_file = folder / "ca.crt"

    def files(self, *hosts: str) -> tuple[Path, Path]:
        """A new certificate for these names, and its key."""
        self._authority.issue(name := f"engine-{next(self._numbers)}", hosts=hosts)
        return self._folder / f"{name}.crt", self._folder / f"{name}.key"

    def secure(self, engine, *hosts: str):
        """The first call must come before the engine starts. `engine.server_names` gets each handshake's SNI."""
        if not isinstance(engine.socket, ssl.SSLSocket):
            engine.server_names, context = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.sni_callback = lambda _, name, __: engine.server_names.append(name)
            engine.socket = context.wrap_socket(engine.socket, server_side=True, do_handshake_on_connect=False)
            engine.url = f"https://{hosts[0]}:{engine.server_port}"
        engine.socket.context.load_cert_chain(*self.files(*hosts))
        return engine
