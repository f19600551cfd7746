"""kubectl and helm, bound to a test cluster's kubeconfig and blind to the user's."""

import base64
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rigs.conda import program
from rigs.processes import output_of


@dataclass(frozen=True)
class Cluster:
    """A command that fails raises `rigs.processes.CommandFailed`, with the server's message."""

    kubeconfig: Path

    def environment(self) -> dict[str, str]:
        """Our environment, with everything that could name another cluster replaced."""
        home = self.kubeconfig.parent
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith(("KUBE", "HELM_"))},
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(home / "kubectl-cache"),
            "KUBERC": "off",
            **{f"HELM_{kind}_HOME": str(home / "helm") for kind in ("CACHE", "CONFIG", "DATA")},
        }

    def kubectl(self, *args: object, input: str | None = None) -> str:
        return self._run("kubectl", args, input)

    def helm(self, *args: object) -> str:
        return self._run("helm", args, None)

    def apply(self, *objects: dict[str, Any]) -> str:
        return self.kubectl(
            "apply", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )

    def get(self, *args: str, namespace: str | None = None) -> Any:
        """`kubectl get`, parsed: the object (None if absent) when given a name, else a list of objects."""
        scope = ["--namespace", namespace] if namespace else []
        # A list with no items prints nothing under --ignore-not-found, just as a missing object does.
        if text := self.kubectl("get", *args, *scope, "--output=json", "--ignore-not-found"):
            found = json.loads(text)
            return found["items"] if found["kind"] == "List" else found
        named = "/" in args[0] or (len(args) > 1 and not args[1].startswith("-"))
        return None if named else []

    def kubeconfig_for(self, namespace: str, service_account: str) -> Path:
        """A kubeconfig with only the rights of that service account, which must exist."""
        token = self.kubectl("create", "token", service_account, "--namespace", namespace, "--duration=24h").strip()
        config = json.loads(self.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": token}
        config["contexts"][0]["context"]["namespace"] = namespace
        path = self.kubeconfig.with_name(f"{namespace}.{service_account}.kubeconfig")
        path.write_text(json.dumps(config))
        return path

    def _run(self, name: str, args: tuple[object, ...], input: str | None) -> str:
        return output_of([program(name), "--kubeconfig", self.kubeconfig, *args], input=input, env=self.environment())


def write_kubeconfig(path: Path, server: str, authority: Path, token: str) -> None:
    cluster = {"server": server, "certificate-authority-data": base64.b64encode(authority.read_bytes()).decode()}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "default"}}],
    }
    path.touch(mode=0o600)
    path.write_text(json.dumps(config))
