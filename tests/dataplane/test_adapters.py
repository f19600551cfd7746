"""A LoRA adapter goes bad behind a real Envoy."""

import contextlib
import itertools
import json

import pytest

from inferenceguard_cli.main import main
from rigs import engine, replicas
from rigs.client import question
from rigs.gateway import gateway
from rigs.processes import wait_until

CARDS = {"data": [{"id": "demo"}, {"id": "sql", "parent": "demo"}]}
QUOTA = {"name": "teams", "key": {"header": "x-team"}, "tokens": 10**9, "per": "1h", "onMissingKey": "Reject"}

pytestmark = pytest.mark.thorough


def empty_sql(request):
    return (replicas.null_content if request.json.get("model") == "sql" else replicas.healthy)(request)


@contextlib.contextmanager
def before(*behaviours, **spec):
    with contextlib.ExitStack() as stack:
        engines = [stack.enter_context(replicas.Replica(behaviour)) for behaviour in behaviours]
        for one in engines:
            one.pages["/v1/models"] = engine.json_reply(CARDS)
        running = stack.enter_context(gateway(*engines, spec={"health": {"action": "Quarantine"}} | spec))
        wait_until(lambda: running.metric("inferenceguard_groups", state="Healthy") == len(engines), "the canaries")
        yield running, engines


def test_an_adapter_that_is_empty_on_one_replica_goes_round_it_and_the_base_model_stays():
    with before(empty_sql, replicas.healthy, replicas.healthy) as (running, (bad, *_)):

        def reaches_it(model):
            count, callers = len(bad.received), ({"authorization": f"Bearer {next(keys)}"} for _ in range(6))
            assert [running.ask(question(model=model), headers=caller).status for caller in callers] == [200] * 6
            return len(bad.received) > count

        keys = itertools.count()
        wait_until(lambda: not reaches_it("sql"), "the adapter to be routed round")
        assert running.metric("inferenceguard_bad_group_info", group=bad.address, reason="AdapterFailed") == 1, (
            running.program.output()
        )
        assert reaches_it("demo")
        assert {line["model"] for line in running.log_lines() if line.get("code") == "empty_response"} == {"sql"}


def test_an_adapter_that_is_empty_everywhere_is_named_and_a_request_is_reported_once(capsys):
    with before(empty_sql, empty_sql, mode="Observe", quotas=[QUOTA]) as (running, _):
        running.ask(question(model="sql"), headers={"x-team": "a"})
        running.ask(question(model="sql"))
        running.ask(question(model="a client's text"), headers={"x-team": "a"})
        wait_until(lambda: running.metric("inferenceguard_bad_group_info", reason="AdapterFailed") == 2, "the finding")
        assert running.metric("inferenceguard_faults_total", model="sql") == 2
        assert running.metric("gen_ai_server_request_duration_seconds_count", gen_ai_request_model="sql") == 2
        assert "client" not in running.scrape().replace("gen_ai_client", "")
        assert main(["report", "--metrics", running.metrics_url.split("/")[2], "-o", "json"]) == 0
        (guard,) = json.loads(capsys.readouterr().out)["guards"]
        assert guard["refusals"] == {"quota_key_missing": 1}
        assert list(guard["models"]["empty_response"].values()) == [{"sql": 1}]
