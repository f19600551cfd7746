"""An admission webhook that never answers, as a cluster's own may fail to. Each write that it gets takes 30 s."""

import base64
import contextlib
import http.server
import ssl
import threading

from rigs.certificates import Authority


class _Holder(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.begun.set()
        with contextlib.suppress(OSError):
            self.rfile.read()  # Until the API server hangs up.
        self.server.given_up.set()


@contextlib.contextmanager
def holding_new_services(cluster, namespace, folder):
    """What it yields has the events `begun` and `given_up`."""
    Authority(folder).issue("hook", hosts=["127.0.0.1"])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "hook.crt", folder / "hook.key")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Holder) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.begun, server.given_up = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        authority = base64.b64encode((folder / "ca.crt").read_bytes()).decode()
        hook = {
            "name": "slow.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}", "caBundle": authority},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["services"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
        cluster.apply(head | {"metadata": {"name": "slow"}, "webhooks": [hook]})
        try:
            yield server
        finally:
            cluster.kubectl("delete", "validatingwebhookconfiguration", "slow")
            server.shutdown()
