"""`inferenceguard run`, started as a user would start it."""

import contextlib
import json
import sys
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from rigs import client
from rigs.processes import free_port, running, wait_until
from rigs.smollm import tokenizer_folder

COMMAND = (sys.executable, "-m", "inferenceguard_cli")


def merged(base, patch):
    return base | {key: merged(base.get(key, {}), new) if isinstance(new, dict) else new for key, new in patch.items()}


def guard_document(spec=None, name="demo"):
    """The model `demo`, with SmolLM2's tokenizer and a 4096-token window, and `spec` merged over it.

    Most tests script faults on purpose, so nobody is quarantined unless `spec` asks for that. Most also repeat
    one request until it meets the replica that they have scripted, so replicas are taken in turn.
    """
    model = {"names": ["demo"], "tokenizer": str(tokenizer_folder()), "contextLength": 4096}
    base = {"backend": {"service": {"name": "demo", "port": 8000}}, "model": model, "health": {"action": "Report"}}
    head = {"apiVersion": "inferenceguard.io/v1alpha1", "kind": "InferenceGuard", "metadata": {"name": name}}
    return head | {"spec": merged(base | {"routing": "RoundRobin"}, spec or {})}


@dataclass
class Gateway:
    url: str
    metrics_url: str
    file: Path
    program: object

    def ask(self, request=None, *args, **options):
        return client.ask(self.url, request, *args, **options)

    def configure(self, spec=None, name="demo"):
        self.write(json.dumps(guard_document(spec, name)))

    def write(self, text):
        """Edits the file, and waits until the edit is in force."""
        if text != self.file.read_text():
            reloads = self.program.output().count("Reloaded")
            self.file.write_text(text)
            self.program.wait_until(lambda: self.program.output().count("Reloaded") > reloads, "the reload")

    def scrape(self):
        with urllib.request.urlopen(self.metrics_url, timeout=30) as response:
            return response.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        samples = (sample for family in text_string_to_metric_families(self.scrape()) for sample in family.samples)
        return sum(
            sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
        )

    def failed_open(self):
        families = [one for one in text_string_to_metric_families(self.scrape()) if "failure_mode_allowed" in one.name]
        assert families, "Envoy's counter is missing from /metrics"
        return sum(sample.value for family in families for sample in family.samples)

    def log_lines(self):
        return [json.loads(line) for line in self.program.output().splitlines() if line.startswith("{")]

    def children(self):
        return psutil.Process(self.program.process.pid).children(recursive=True)

    def envoy(self):
        return next(child for child in self.children() if child.name() == "envoy")

    def begin_drain(self):
        self.program.process.terminate()
        wait_until(lambda: self.ask(method="GET", path="/health").cut, "new connections to be refused")

    def processor(self):
        return next(child for child in self.children() if "processor" in child.cmdline())


@contextlib.contextmanager
def gateway(*upstreams, spec=None, flags=(), use_file=True, env=None):
    """`upstreams` are URLs, or engines that have one."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "guard.yaml")
        file.write_text(json.dumps(guard_document(spec)))
        listen, metrics = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        command = [*COMMAND, "run", "--listen", listen, "--metrics", metrics, *flags]
        command += ["-f", str(file)] if use_file else []
        command += [word for upstream in upstreams for word in ("--upstream", getattr(upstream, "url", upstream))]
        with running(command, Path(folder, "log"), env=env) as program:
            program.wait_until(lambda: "Listening on" in program.output(), "the gateway", timeout=120)
            yield Gateway(f"http://{listen}", f"http://{metrics}/metrics", file, program)
