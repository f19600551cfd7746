import contextlib
import json
import math
import re
from pathlib import Path

import pytest

from rigs.client import ask
from rigs.install import CHART
from rigs.processes import wait_until
from rigs.prometheus import alerts, dashboard

PANELS = json.loads((CHART / "files" / "dashboard.json").read_text())["panels"]
QUERIES = [(panel["title"], target["expr"]) for panel in PANELS for target in panel.get("targets", ())]
METRIC = re.compile(r"(?<![\w\"])(?!envoy_cluster_name)(?:inferenceguard|envoy|gen_ai)_\w+")
# The run has no event for these panels, so their series must be there, and may be at zero.
QUIET = {"Bad answers let through", "Fallbacks and demand", "Resumes", "Open attempts by group"}
QUIET |= {"Slow and hung groups", "Groups at the gate", "Shed and turned away"}


def filled_in(expression):
    return expression.replace("$guard", ".*").replace("$__rate_interval", "10m").replace("$__range", "1h")


@pytest.mark.parametrize(("title", "expression"), QUERIES, ids=[title for title, _ in QUERIES])
def test_every_dashboard_query_returns_data(run, title, expression):
    found = run.prometheus.query(filled_in(expression))
    assert any(not math.isnan(value) for _, value in found)
    if title not in QUIET:
        assert any(value > 0 for _, value in found)


def test_legends_name_labels_that_their_series_have(run):
    for target in (target for panel in dashboard()["panels"] for target in panel.get("targets", ())):
        named = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        assert all(named <= labels.keys() for labels, _ in run.prometheus.query(filled_in(target["expr"]))), target


def test_the_dashboard_offers_guards_that_have_had_no_request(run):
    (variable,) = (one for one in dashboard()["templating"]["list"] if one["name"] == "guard")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    offered = {labels[label] for labels, _ in run.prometheus.query(metric)}
    assert offered == {"team/llama", "team/no-service"}


@pytest.mark.parametrize("series", ["inferenceguard_clamps_total", "inferenceguard_refusals_total"])
def test_an_event_that_happened_once_shows_as_an_increase(run, series):
    assert [value for _, value in run.prometheus.query(f"{series} > 0")] == [1]
    assert run.prometheus.query(f"increase({series}[1h]) > 0")


def test_the_alerts_for_what_went_wrong_begin_and_no_others(run):
    def begun():
        return {one["labels"]["alertname"].removeprefix("InferenceGuard") for one in server.get("alerts")["alerts"]}

    server = run.prometheus
    wanted = {"BadAnswers", "ReplicaBad", "FailingOpen", "Unjudged", "NotInForce", "NoReplicas"}
    with contextlib.suppress(AssertionError):  # The comparison says more than a timeout does.
        wait_until(lambda: begun() >= wanted, "the alerts")
    assert begun() - {"ProcessorBusy"} == wanted  # That one depends on what else the machine is doing.


def test_a_bad_answers_duration_has_its_code_as_the_error_type(run):
    timed = run.prometheus.query('sum(gen_ai_server_request_duration_seconds_count{error_type="empty_response"})')
    assert timed == run.prometheus.query('sum(inferenceguard_faults_total{code="empty_response"})') != []


def test_the_charts_collector_gets_the_verdicts(run, spans):
    assert {"empty_response", "no_fault"} <= {span.get("inferenceguard.verdict") for span in spans.spans}


def test_a_faults_log_line_names_the_pod(run, install):
    lines = [json.loads(line) for line in install.processor.output().splitlines() if '"empty_response"' in line]
    assert {line["pod"] for line in lines} == {"llama-0", "llama-1"}


def test_alerts_read_metrics_that_exist(run):
    """Some of the operator's gauges have no series until what they tell of happens."""
    page = ask(run.pages["operator"], path="/metrics", method="GET").body.decode()
    for name in {name for alert in alerts() for name in METRIC.findall(alert["expr"])}:
        assert run.prometheus.query(name) or f"# TYPE {name} gauge" in page, name


def test_every_metric_is_documented(run):
    docs = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    found = run.prometheus.query('{__name__=~"(inferenceguard|gen_ai|envoy)_.+"}')
    names = {re.sub("_(bucket|sum|count)$", "", labels["__name__"]) for labels, _ in found}
    assert len(names) > 20
    assert [name for name in names if f"`{name}`" not in docs] == []
