"""One run with faults, under a real Prometheus: the chart's programs on a real API server."""

import math
import os
import signal
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from rigs.apiserver import api_server
from rigs.client import ask, question
from rigs.collector import collector
from rigs.engine import GOOD_TOKENS, Engine, Reply, answer_with, empty, healthy, json_reply
from rigs.install import Operator, installed
from rigs.manifests import guard, status_when
from rigs.pools import install_pools, pool, pool_guard
from rigs.processes import wait_until
from rigs.prometheus import EVERYTHING, Prometheus, prometheus, scrape_jobs
from rigs.smollm import tokenizer_folder

_KINDS = {"podmonitors": "PodMonitor", "prometheusrules": "PrometheusRule"}
_GROUP = "monitoring.coreos.com"
# The usage is not what the tokenizer counts, so it is also drift.
_WITH_USAGE = answer_with(GOOD_TOKENS, usage=(30, 7))
_LONG_ENOUGH_TO_TIME = answer_with([f" word{number}" for number in range(20)], usage=(30, 20))


@dataclass
class Run:
    prometheus: Prometheus
    pages: dict
    """The URL of each component's metrics."""


def _minimal_crd(plural, kind):
    spec = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    names = {"kind": kind, "plural": plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{_GROUP}"},
        "spec": {"group": _GROUP, "scope": "Namespaced", "names": names, "versions": versions},
    }


@pytest.fixture(scope="session")
def spans():
    with collector() as running:
        yield running


@pytest.fixture(scope="session")
def install(tmp_path_factory, spans):
    """INFERENCEGUARD_TEST_CRDS names a folder with the real CRDs. Without it, only kinds and metadata are checked."""
    tracing = f"--set=tracing.collector={spans.address}"
    with api_server() as cluster:
        if folder := os.environ.get("INFERENCEGUARD_TEST_CRDS"):
            cluster.kubectl("create", *(f"--filename={Path(folder, f'{_GROUP}_{plural}.yaml')}" for plural in _KINDS))
        else:
            cluster.apply(*(_minimal_crd(*names) for names in _KINDS.items()))
        install_pools(cluster)  # It waits for every CRD.
        with installed(cluster, tmp_path_factory.mktemp("install"), *EVERYTHING, tracing) as install:
            yield install


@pytest.fixture(scope="session")
def run(install):
    operator = install.start_operator(Operator())
    install.send_reviews_to(operator)
    install.start_gateway(operator)
    (flag,) = (word for word in install.processor.process.args if word.startswith("--metrics="))
    ports = {
        ("gateway", "metrics"): int(flag.rpartition(":")[2]),
        ("gateway", "envoy-metrics"): install.ports["probes"],
        ("operator", "metrics"): operator.probes_port,
    }
    pages = {component: f"http://127.0.0.1:{ports[component, 'metrics']}/metrics" for component, _ in ports}
    with Engine(_WITH_USAGE) as good, Engine(empty) as bad, prometheus(scrape_jobs(ports)) as server:
        good.canary_script, bad.canary_script = _with_odds(healthy, 0.6), _with_odds(healthy, 0.601)
        url, url_without_replicas = _apply_guards(install, good, bad)
        server.catch_up()  # An event shows as an increase only if its counter was scraped before it.
        bad.canary_script = _with_odds(empty, 0.601)
        # Twice, since a histogram has no series until its first sample.
        for _ in range(2):
            server.catch_up()
            _send_traffic(url, good)
        assert ask(url, question(max_tokens=1000)).status == 200
        assert ask(url, question("tide " * 5000)).code == "context_length_exceeded"
        assert ask(url_without_replicas, question()).code == "no_healthy_replica"
        good.play(_LONG_ENOUGH_TO_TIME)
        assert {ask(url, question(stream=True)).status for _ in range(10)} == {200}
        for series in ("bad_group_info", "agreement_distance", "group_time_per_token_seconds"):
            wait_until(partial(server.query, f"inferenceguard_{series}"), series)
        _fail_open(install, url)
        server.catch_up()
        yield Run(server, pages)


def _with_odds(script, chance):
    """Also gives token probabilities, to whoever asks for them."""
    odds = [{"token": "The", "logprob": math.log(chance)}, {"token": "A", "logprob": math.log(1 - chance)}]
    reply = json_reply({"choices": [{"logprobs": {"content": [{"top_logprobs": odds}]}}]})
    return lambda request: reply if request.json.get("logprobs") else script(request)


def _apply_guards(install, good, bad):
    space = install.create_namespace("team")
    install.serve(space, "llama", good, bad)
    canary = {"name": "tides", "request": {"messages": question()["messages"]}, "expect": {"matches": "moon"}}
    spec = {
        "model": {"names": ["demo"], "tokenizer": str(tokenizer_folder()), "contextLength": 512},
        "budget": {"onOverflow": "Clamp"},
        "health": {"action": "Report", "interval": "2s", "canaries": [canary]},
        "quotas": [{"name": "teams", "key": {"header": "x-team"}, "tokens": 1_000_000, "per": "1h"}],
    }
    # The second has a pool with no Pods, and no Service for its picker.
    empty_pool = (
        pool(space, "no-service", [8000], "picker"),
        pool_guard(space, "no-service", responses={"resume": True}),
    )
    install.cluster.apply(guard(space, "llama", **spec), *empty_pool)
    statuses = (
        status_when(install.cluster, space, "llama", 180, Programmed="Programmed", Counting="Exact"),
        status_when(install.cluster, space, "no-service", Programmed="PartiallyProgrammed"),
    )
    return [f"http://127.0.0.1:{status['gatewayPort']}" for status in statuses]


def _send_traffic(url, good):
    """Rescued by the good replica; failed by both; and in a format that nobody knows."""
    for script, status in ((empty, 502), (Reply([b"<p>Tides</p>"], "text/html"), 200), (_WITH_USAGE, 200)):
        good.play(script)
        assert [ask(url, question(stream=stream)).status for stream in (True, False, True, False)] == [status] * 4


def _fail_open(install, url):
    install.processor.process.send_signal(signal.SIGSTOP)
    try:
        assert ask(url, question()).status == 200
    finally:
        install.processor.process.send_signal(signal.SIGCONT)
