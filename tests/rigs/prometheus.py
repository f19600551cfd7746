"""A real Prometheus, and what the chart gives it."""

import contextlib
import functools
import json
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import yaml

from rigs.cluster import Cluster
from rigs.conda import program
from rigs.install import CHART, NAMESPACE, RELEASE
from rigs.processes import Running, answers, free_port, running

ALERTS = CHART / "files" / "alerts.yaml"
EVERYTHING = tuple(f"--set=monitoring.{part}.enabled=true" for part in ("podMonitors", "alerts", "dashboard"))


@functools.cache
def rendered(*flags):
    with tempfile.TemporaryDirectory() as folder:
        nowhere = Cluster(Path(folder, "kubeconfig"))
        text = nowhere.helm("template", RELEASE, CHART, "--namespace", NAMESPACE, *flags)
    return [thing for thing in yaml.safe_load_all(text) if thing]


def of_kind(kind, *flags):
    return [thing for thing in rendered(*EVERYTHING, *flags) if thing["kind"] == kind]


def alerts(*flags):
    (rules,) = of_kind("PrometheusRule", *flags)
    return [rule for group in rules["spec"]["groups"] for rule in group["rules"]]


def dashboard():
    (found,) = (one for one in of_kind("ConfigMap") if "grafana_dashboard" in one["metadata"]["labels"])
    return json.loads(found["data"]["inferenceguard.json"])


def scrape_jobs(ports):
    """What the Prometheus Operator makes of our PodMonitors. `ports` is by component and port name."""
    return [
        _scrape_job(monitor["metadata"]["name"], ports[component, endpoint["port"]], **endpoint)
        for monitor in of_kind("PodMonitor")
        for component in [monitor["spec"]["selector"]["matchLabels"]["app.kubernetes.io/component"]]
        for endpoint in monitor["spec"]["podMetricsEndpoints"]
    ]


def _scrape_job(pod, number, /, path="/metrics", params=None, **_):
    target = {"targets": [f"127.0.0.1:{number}"], "labels": {"namespace": NAMESPACE, "pod": pod}}
    return {"job_name": f"{pod}-{number}", "metrics_path": path, "params": params or {}, "static_configs": [target]}


@dataclass
class Prometheus:
    url: str
    program: Running
    targets: int

    def get(self, path, **params):
        with urllib.request.urlopen(f"{self.url}/api/v1/{path}?{urlencode(params)}", timeout=30) as response:
            return json.load(response)["data"]

    def query(self, expression):
        """Pairs of labels and value."""
        return [(one["metric"], float(one["value"][1])) for one in self.get("query", query=expression)["result"]]

    def catch_up(self):
        """Returns once every target has answered a scrape that began after this call."""
        now = float(self.get("query", query="time()")["result"][1])
        fresh = f"timestamp(up) > {now} and up == 1"
        self.program.wait_until(lambda: len(self.query(fresh)) == self.targets, "a scrape of every target")


@contextlib.contextmanager
def prometheus(jobs):
    with tempfile.TemporaryDirectory() as name:
        folder, address = Path(name), f"127.0.0.1:{free_port()}"
        (folder / "rules.yaml").write_text(json.dumps(of_kind("PrometheusRule")[0]["spec"]))
        every = {"scrape_interval": "4s", "evaluation_interval": "1s"}  # The interval is also a scrape's timeout.
        config = {"global": every, "scrape_configs": jobs, "rule_files": ["rules.yaml"]}
        (folder / "config.yaml").write_text(json.dumps(config))
        flags = (f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data")
        with running([program("prometheus"), *flags, f"--web.listen-address={address}"], folder / "log") as server:
            server.wait_until(lambda: answers(f"http://{address}/-/ready"), "Prometheus")
            yield Prometheus(f"http://{address}", server, len(jobs))
