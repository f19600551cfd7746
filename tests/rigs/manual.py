"""Follows a page of the manual on the one-node cluster, by running the page's own commands.

Two things differ from a reader's run. The node has no network, so the lines that build the image and install the
command line are left out: it has both already. And `helm install` gets further values, to fit the node.
"""

import json
import re
import shlex
from contextlib import contextmanager

from rigs.install import NAMESPACE, RELEASE
from rigs.node import REPOSITORY
from rigs.node.release import create_team, engine_pod, image_flag, pods, value_flags
from rigs.processes import output_of, wait_until

TEAM = "models"
_NEEDS_NETWORK = re.compile(r"^(docker|python3 -m venv) .*\n", re.MULTILINE)


class Reader:
    def __init__(self, cluster, page, folder):
        self._cluster, self._functions = cluster, folder / "functions.sh"
        self._sections = re.split(r"^## ", (REPOSITORY / "docs" / page).read_text(), flags=re.MULTILINE)[1:]
        small = value_flags(cluster, operator={"replicas": 1, "allowRestart": False}, attach={"enabled": False})
        # Helm applies --set after --set-json, so the page's own values win over these.
        values = shlex.join([*small, image_flag(cluster.product_image), "--timeout=10m"])
        self._functions.write_text(f'helm() {{ command helm "$@" {values}; }}\n')

    def follow(self, heading):
        """Runs that section's commands, and returns what they print. Later sections can call its functions."""
        (section,) = (one for one in self._sections if one.startswith(heading))
        blocks = re.findall(r"^```sh\n(.*?)^```", section, re.DOTALL | re.MULTILINE)
        assert blocks, f"{heading} has no commands"
        return self._run(_NEEDS_NETWORK.sub("", "".join(blocks)))

    def _run(self, commands):
        script = f"cd {shlex.quote(str(REPOSITORY))}\n. {self._functions}\n{commands}\ndeclare -f >{self._functions}"
        return output_of(["bash", "-eo", "pipefail", "-c", script], env=self._cluster.environment(), timeout=900)

    def break_next_revision(self, workload, template):
        """`template` is the JSON path of a stand-in's pod template."""
        change = {"op": "add", "path": f"{template}/spec/containers/0/command/-", "value": "--behaviour=garbage"}
        self._cluster.kubectl("patch", workload, "--namespace", TEAM, "--type=json", "-p", json.dumps([change]))


@contextmanager
def reading(cluster, page, folder):
    """The pages all use one release and one namespace, so both are removed afterwards."""
    create_team(cluster, TEAM)
    try:
        yield Reader(cluster, page, folder)
    finally:
        cluster.kubectl("delete", "namespace", TEAM)
        cluster.helm("uninstall", RELEASE, "--namespace", NAMESPACE, "--ignore-not-found")
        wait_until(lambda: not pods(cluster, "operator") and not pods(cluster, "gateway"), "the release's end", 300)
        wait_until(lambda: not cluster.get("secrets", namespace=NAMESPACE), "its certificates to go", 120)


def stand_in(cluster, app, *arguments, port=8000, labels=None):
    """The template of a pod that answers as a model would."""
    spec = engine_pod(cluster, TEAM, app, app, "replicas.py", "--window=4096", f"--port={port}", *arguments)["spec"]
    spec["containers"][0]["readinessProbe"]["httpGet"]["port"] = port
    return {"metadata": {"labels": {"app": app, **(labels or {})}}, "spec": spec | {"terminationGracePeriodSeconds": 2}}


def add_deployment(cluster, name, template, replicas):
    spec = {"replicas": replicas, "selector": {"matchLabels": template["metadata"]["labels"]}, "template": template}
    metadata = {"name": name, "namespace": TEAM}
    cluster.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    cluster.kubectl("rollout", "status", f"deployment/{name}", "--namespace", TEAM, "--timeout=5m")
