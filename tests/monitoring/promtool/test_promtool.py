"""These need `promtool` on PATH, which conda-forge lacks, so they run only when named. Debian's `prometheus` has it."""

import re
import shutil
import urllib.request
from pathlib import Path

import pytest

from rigs.client import question
from rigs.engine import Engine
from rigs.gateway import gateway
from rigs.processes import output_of
from rigs.prometheus import ALERTS


def promtool(*args, **options):
    assert shutil.which("promtool"), "promtool is not on PATH. It comes with Prometheus; .ci/run unpacks Debian's."
    return output_of(["promtool", *args], **options)


def test_the_rules_are_valid():
    assert "SUCCESS" in promtool("check", "rules", "--lint-fatal", ALERTS)


def test_the_alerts_fire_when_they_should_and_only_then():
    assert "SUCCESS" in promtool("test", "rules", Path(__file__).with_name("alerts.yaml"))


@pytest.mark.parametrize("component", ["gateway", "operator"])
def test_the_metrics_pass_its_lint(run, component):
    with urllib.request.urlopen(run.pages[component], timeout=30) as response:
        page = response.read().decode()
    assert "inferenceguard_" in page
    assert promtool("check", "metrics", input=page) == ""


def test_so_do_those_of_a_local_run():
    with Engine() as engine, gateway(engine, flags=("--workers", "2")) as running:
        assert running.ask(question(stream=True)).status == 200
        # It also passes on Envoy's own, as Envoy words them: with no help text and no _total.
        page = re.sub(r"(?m)^(# TYPE )?envoy_.*\n", "", running.scrape())
    assert "inferenceguard_" in page
    assert promtool("check", "metrics", input=page) == ""
