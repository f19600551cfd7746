"""Process 1 of the cluster's namespaces: starts the node, then runs one command on it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from rigs.cluster import Cluster
from rigs.conda import program
from rigs.node import KUBECONFIG_VARIABLE, sandbox
from rigs.node.components import node


def _run(command: list[str], cluster: Cluster) -> int:
    folders = [Path(sys.executable).parent, program("kubectl").parent, program("helm").parent, os.environ["PATH"]]
    environment = cluster.environment() | {
        KUBECONFIG_VARIABLE: str(cluster.kubeconfig),
        "PATH": os.pathsep.join(map(str, folders)),
    }
    try:
        child = subprocess.Popen(command, env=environment)
    except OSError as error:
        sys.exit(f"test-cluster: cannot run {command[0]}: {error.strerror}")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the command's to handle.
    # Process 1 inherits every orphan, such as containerd's shims, and must reap them.
    while True:
        pid, status = os.wait()
        if pid == child.pid:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def main(state: Path, command: list[str]) -> int:
    sandbox.prepare(state)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    with node(state) as cluster:
        print(f"test-cluster: ready; logs are in {state}", file=sys.stderr)
        return _run(command, cluster)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
