import copy
import json
import os
import re
import typing
from pathlib import Path

import pytest
import yaml

from inferenceguard_filters.contract.counting_state import CountingState
from inferenceguard_operator.health.events import Reason
from rigs.install import NAMESPACE
from rigs.processes import CommandFailed
from rigs.prometheus import alerts, of_kind, rendered

ROOT = Path(__file__).parents[2]
HEADINGS = re.findall(r"^#+ (.*)", (ROOT / "docs" / "troubleshooting.md").read_text(), re.MULTILINE)


def stored(install, thing):
    thing = thing | {"metadata": thing["metadata"] | {"name": "another"}}
    flags = ("--validate=strict", "--dry-run=server", "--output=json", "--filename=-")
    return json.loads(install.cluster.kubectl("create", *flags, input=json.dumps(thing)))


@pytest.mark.parametrize("kind", ["PodMonitor", "PrometheusRule"])
def test_the_api_server_accepts_them_unchanged(install, kind):
    assert len(install.cluster.get(kind, namespace=NAMESPACE)) == len(of_kind(kind)) > 0
    for thing in of_kind(kind):
        assert stored(install, thing)["spec"] == thing["spec"]


def test_the_api_server_refuses_a_misspelt_field(install):
    monitor = copy.deepcopy(of_kind("PodMonitor")[0])
    (monitor["spec"] if os.environ.get("INFERENCEGUARD_TEST_CRDS") else monitor)["podMetricEndpoints"] = []
    with pytest.raises(CommandFailed, match="podMetricEndpoints"):
        stored(install, monitor)


def test_a_default_install_needs_no_prometheus_operator():
    assert not [one for one in rendered() if "coreos" in one["apiVersion"] or "dashboard" in one["metadata"]["name"]]


def test_the_monitors_name_exactly_the_metrics_ports_of_each_pod():
    for deployment in of_kind("Deployment"):
        pod = deployment["spec"]["template"]
        containers = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
        ports = [port["name"] for container in containers for port in container.get("ports", ())]
        scraped = [
            endpoint["port"]
            for monitor in of_kind("PodMonitor")
            if monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
            for endpoint in monitor["spec"]["podMetricsEndpoints"]
        ]
        assert sorted(scraped) == sorted(name for name in ports if "metrics" in name)


def test_labels_are_added_as_text_and_links_follow_the_runbook_url():
    page = "https://docs.example/a b/guard?x=1&y=$2"
    flags = [f"--set-literal=monitoring.alerts.runbookURL={page}"]
    flags += [f"--set=monitoring.{part}.labels.tier=1" for part in ("podMonitors", "alerts")]
    for thing in of_kind("PodMonitor", *flags) + of_kind("PrometheusRule", *flags):
        assert thing["metadata"]["labels"]["tier"] == "1"
    for alert in alerts(*flags):
        assert alert["annotations"]["runbook_url"] == f"{page}#{alert['alert'].lower()}"


def test_each_alert_has_its_section_and_a_unit_test_in_which_it_fires_and_one_in_which_it_does_not():
    tests = yaml.safe_load((Path(__file__).parent / "promtool" / "alerts.yaml").read_text())["tests"]
    cases = {(case["alertname"], "exp_alerts" in case) for test in tests for case in test["alert_rule_test"]}
    names = [alert["alert"] for alert in alerts()]
    assert [heading for heading in HEADINGS if heading.startswith("InferenceGuard")] == names
    assert cases == {(name, fires) for name in names for fires in (True, False)}


def test_each_status_reason_that_needs_action_has_a_section():
    source = "".join(path.read_text() for path in (ROOT / "operator").rglob("*.py"))
    said = re.findall(
        r'(?:Problem\(\s*|Refusal\(\s*|(?:"False"|"Unknown"|", False),\s*)"(?!Unknown)([A-Z]\w+)",', source
    )
    counting = set(typing.get_args(CountingState.model_fields["reason"].annotation)) - {"Exact"}
    findings = {Reason.CANARY_FAILED, Reason.RETRIES_SUCCEED_ELSEWHERE, Reason.ALL_REPLICAS_FAIL}
    assert len(set(said)) > 10
    assert {*said, *counting, *findings} - {word for heading in HEADINGS for word in heading.split(", ")} == set()
