"""`inferenceguard run` with several guards, and with upstreams that die."""

import json
import shutil
import subprocess
import threading
from types import SimpleNamespace

import psutil
import pytest

from rigs.client import question
from rigs.engine import Engine, empty, healthy, json_reply
from rigs.gateway import COMMAND, gateway, guard_document
from rigs.processes import free_port, wait_until
from rigs.replicas import Replica
from rigs.smollm import tokenizer_folder

FALLBACK = "x-inferenceguard-fallback"


def guard(name, service=None, **spec):
    backend = {"service": {"name": service or f"{name}-pods"}}
    return guard_document({"backend": backend, "model": {"names": [name]}} | spec, name)


SMALL = guard("small", fallback={"guard": "large"}, model={"names": ["small"], "contextLength": 512})
LARGE = guard("large")


def text_of(*guards):
    return "\n---\n".join(map(json.dumps, guards))


@pytest.fixture(scope="module")
def _stage(tmp_path_factory):
    """One upstream names its guard, and the other its Service."""
    file = tmp_path_factory.mktemp("guards") / "guards.yaml"
    file.write_text(text_of(SMALL, LARGE))
    with Engine() as small, Engine() as large:
        upstreams = (f"small={small.url}", f"large-pods={large.url}")
        with gateway(*upstreams, use_file=False, flags=["-f", str(file)]) as running:
            running.file = file
            yield SimpleNamespace(running=running, ask=running.ask, small=small, large=large)


@pytest.fixture
def stage(_stage):
    _stage.running.write(text_of(SMALL, LARGE))
    _stage.small.play(healthy)
    _stage.large.play(healthy)
    return _stage


def test_the_model_chooses_the_guard(stage):
    assert [stage.ask(question(model=name)).status for name in ("small", "large", "large")] == [200] * 3
    assert (len(stage.small.received), len(stage.large.received)) == (1, 2)
    assert stage.ask(question(model="other")).code == "model_not_found"
    assert [one["id"] for one in stage.ask(method="GET", path="/v1/models").json["data"]] == ["large", "small"]


def test_the_banner_has_each_guard_with_its_own_upstream(stage):
    rows = [line.split() for line in stage.running.program.output().splitlines() if line.startswith("  ")]
    named = [row[1] for row in rows if row[0] in ("guard", "upstreams")]
    assert named == ["small", stage.small.url, "large", stage.large.url]


def test_envoy_listens_only_where_it_was_told_to(stage):
    ports = {one.laddr.port for one in stage.running.envoy().net_connections() if one.status == psutil.CONN_LISTEN}
    assert ports == {int(stage.running.url.rpartition(":")[2])}


def test_a_fault_and_a_long_prompt_fall_back(stage):
    stage.small.play(empty)
    for request in (question(model="small"), question(" tide" * 1000, model="small")):
        seen = stage.ask(request)
        assert (seen.status, seen.headers[FALLBACK]) == (200, "large")
    assert (len(stage.small.received), len(stage.large.received)) == (1, 2)


def test_the_host_chooses_between_guards_of_one_model(stage):
    model = {"names": ["demo"]}
    stage.running.write(text_of(*(guard(one, model=model, hostnames=[f"{one}.test"]) for one in ("small", "large"))))
    assert stage.ask(question(), headers={"host": "large.test"}).status == 200
    assert (len(stage.small.received), len(stage.large.received)) == (0, 1)


def test_a_request_that_names_no_model_gets_advice_that_works(stage):
    stored = {"method": "GET", "path": "/v1/responses/resp_1"}
    stage.large.pages[stored["path"]] = reply = json_reply({"id": "resp_1"})
    message = stage.ask(**stored).json["error"]["message"]
    assert "spec.hostnames" in message
    assert "Service" not in message
    stage.running.write(text_of(SMALL, guard("large", hostnames=["large.test"])))
    assert stage.ask(**stored, headers={"host": "large.test"}).body == reply.body


def test_a_name_that_two_guards_claim_goes_to_the_first(stage):
    stage.running.write(text_of(LARGE, guard("small", model={"names": ["large"]})))
    assert stage.ask(question(model="large")).status == 200
    assert (len(stage.small.received), len(stage.large.received)) == (0, 1)
    (warning,) = (line["message"] for line in stage.running.log_lines() if "already claimed" in line["message"])
    assert warning.startswith('small: The model name "large" on any host is already claimed by the guard large.')
    assert "Service" not in warning


def test_an_edit_that_adds_a_guard_with_no_upstream_is_refused(stage):
    stage.running.file.write_text(text_of(LARGE, guard("third")))
    wait_until(lambda: "--upstream third=URL. (The last good" in stage.running.program.output(), "the warning")
    assert stage.ask(question(model="small")).status == 200


def test_a_guard_whose_servers_are_down_falls_back_until_one_is_up(tmp_path):
    (file := tmp_path / "guards.yaml").write_text(text_of(SMALL, LARGE))
    port = free_port()
    upstream = f"http://127.0.0.1:{port}"
    with Engine() as large, gateway(upstream, f"large={large.url}", use_file=False, flags=["-f", file]) as running:
        assert running.ask(question(model="small")).headers[FALLBACK] == "large"
        with Engine(address=("127.0.0.1", port)) as small:
            wait_until(lambda: FALLBACK not in running.ask(question(model="small")).headers, "its own server")
            assert len(small.received) == 1


def test_no_model_is_said_to_be_missing_until_every_guard_has_names():
    port = free_port()
    with Engine() as early, gateway(f"late=http://127.0.0.1:{port}", f"early={early.url}", use_file=False) as running:
        assert running.ask(question()).status == 200
        for seen in (running.ask(question(model="b")), running.ask(method="GET", path="/v1/models/b")):
            assert (seen.status, seen.code, seen.headers["retry-after"]) == (503, "no_healthy_replica", "5")
            assert "have not said what they serve" in seen.json["error"]["message"]
        with Engine(address=("127.0.0.1", port), models=[{"id": "b"}]):
            wait_until(lambda: running.ask(question(model="b")).status == 200, "its name to be learned")
            assert running.ask(question(model="c")).code == "model_not_found"


@pytest.mark.thorough
def test_tokenizers_that_have_failed_are_tried_again_after_an_edit_and_delay_none(tmp_path):
    def guards(**spec):
        models = {name: {"names": [name], "tokenizer": None} for name in ("small", "large")}
        return text_of(*(guard(name, model=model, **spec) for name, model in models.items()))

    def engine(name, root):
        return Engine(models=[{"id": name, "owned_by": "vllm", "root": root}])

    (file := tmp_path / "guards.yaml").write_text(guards())
    folder, asked, over = tmp_path / "tokenizer", threading.Event(), threading.Event()
    with Engine() as hub, engine("small", str(folder)) as small, engine("large", "team/model") as large:
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}
        with gateway(
            f"small={small.url}", f"large={large.url}", use_file=False, flags=["-f", file], env=env
        ) as running:
            running.file, long = file, question(" tide" * 5000, model="small")
            assert running.ask(long).status == 200
            shutil.copytree(tokenizer_folder(), folder)
            hub.pages["/api/models/team/model/revision/main"] = lambda _: asked.set() or (over.wait(120) and healthy(_))
            try:
                running.write(guards(routing="Affinity"))
                assert asked.wait(60)
                wait_until(lambda: running.ask(long).code == "context_length_exceeded", "the folder to be used")
                running.write(guards(mode="Observe"))
                assert running.ask(long).status == 200
            finally:
                over.set()


def test_an_upstream_that_dies_is_not_healthy_and_serves_as_soon_as_it_is_back():
    with (first := Replica()), gateway(first) as running:
        wait_until(lambda: running.metric("inferenceguard_groups", state="Healthy") == 1, "a canary")
        first.shutdown()
        first.server_close()
        wait_until(lambda: running.metric("inferenceguard_groups", state="NotReady") == 1, "its death to show")
        assert running.metric("inferenceguard_groups", state="Healthy") == 0
        assert f"Cannot reach {first.url}: connection refused." in running.program.output()
        with Engine(address=("127.0.0.1", first.server_port)):
            assert running.ask(question()).status == 200


@pytest.mark.parametrize(
    ("guards", "flags", "message"),
    [
        pytest.param([SMALL, LARGE], ["{}"], "--upstream small=URL --upstream large=URL", id="whose-upstream"),
        pytest.param([SMALL, LARGE], ["small={}"], "has: --upstream large=URL", id="none-for-a-guard"),
        pytest.param([LARGE], ["{}", "lrage={}"], "No guard uses --upstream lrage=", id="unknown-name"),
        pytest.param([LARGE], ["{}", "large={}"], "No guard uses --upstream http", id="left-over"),
        pytest.param([LARGE, LARGE], ["{}"], "holds default/large twice", id="one-guard-twice"),
    ],
)
def test_upstreams_that_do_not_fit_the_guards_are_refused(guards, flags, message, tmp_path):
    (file := tmp_path / "guards.yaml").write_text(text_of(*guards))
    upstreams = [f"--upstream={flag.format(f'http://127.0.0.1:{free_port()}')}" for flag in flags]
    done = subprocess.run([*COMMAND, "run", "-f", file, *upstreams], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert message in done.stderr


def test_with_no_file_each_name_is_a_guard():
    with Engine(models=[{"id": "a"}]) as one, Engine(models=[{"id": "b"}]) as other:
        flags = [f"--upstream=one={one.url}", f"--upstream=other={other.url}"]
        refused = subprocess.run([*COMMAND, "run", *flags, "--context-length=9"], capture_output=True, timeout=120)
        assert b"are for one model" in refused.stderr
        with gateway(use_file=False, flags=flags) as running:
            assert running.ask(question(model="b")).status == 200
            assert (len(one.received), len(other.received)) == (0, 1)
