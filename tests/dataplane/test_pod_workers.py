"""The processor as a pod runs it: two workers on one attached port, with mutual TLS, behind real Envoy."""

import asyncio
import contextlib
import os
import signal
import socket
import threading
from types import SimpleNamespace

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from inferenceguard_filters.processor import processors
from inferenceguard_filters.programs import children, ports
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.xds.protos import extension
from rigs.attached import attached_processor
from rigs.certificates import Authority
from rigs.client import ask, question
from rigs.engine import GOOD_TOKENS, Engine, chat_reply, chat_stream, empty
from rigs.foreign_envoy import foreign_gateway, serving
from rigs.gateway import COMMAND
from rigs.processes import CommandFailed, free_port, output_of, wait_until

HOST = "inferenceguard-processor.inferenceguard.svc"
QUOTA = {"name": "teams", "key": {"header": "x-team"}, "tokens": 3000, "per": "1h"}


def issued(folder):
    """A new authority, with the processor's certificate and a gateway's."""
    folder.mkdir(exist_ok=True)
    authority = Authority(folder)
    authority.issue("tls", hosts=[HOST])
    authority.issue("gateway")
    return folder


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    folder = issued(tmp_path_factory.mktemp("tls"))
    flags = (f"--attached-tls-folder={folder}", "--drain-seconds=120")
    with attached_processor(*flags, workers=2) as processor, Engine() as engine:
        processor.configure({"quotas": [QUOTA]}, [engine.address], [])
        yield SimpleNamespace(processor=processor, engine=engine, folder=folder)


def tls(trusted, identity=None):
    """What each gateway makes of its own TLS settings. `identity` is the folder with its certificate."""
    names = [{"san_type": "DNS", "matcher": {"exact": HOST}}]
    checks = {"trusted_ca": {"filename": f"{trusted}/ca.crt"}, "match_typed_subject_alt_names": names}
    pair = {"certificate_chain": f"{identity}/gateway.crt", "private_key": f"{identity}/gateway.key"}
    own = [{field: {"filename": path} for field, path in pair.items()}] if identity else []
    context = {"validation_context": checks, "tls_certificates": own}
    kind = "transport_sockets.tls.v3.UpstreamTlsContext"
    return {"transport_socket": extension("envoy.transport_sockets.tls", kind, sni=HOST, common_tls_context=context)}


def gateway_of(pod, transport):
    """It opens a connection for each request, so that a few requests reach both workers."""
    foreign = foreign_gateway("by-hand", pod.processor.address, [pod.engine.address], fail_closed=True)
    cluster = foreign.config["static_resources"]["clusters"][0]
    (options,) = cluster["typed_extension_protocol_options"].values()
    options["common_http_protocol_options"] = {"max_requests_per_connection": 1}
    options["explicit_http_config"] = {"http2_protocol_options": {}}
    cluster |= transport | {"connect_timeout": "30s"}
    return serving(foreign)


def requests_by_worker(pod):
    page = ask(f"http://{pod.processor.metrics}", path="/metrics", method="GET").body.decode()
    samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
    return {one.labels["worker"] for one in samples if one.name == "inferenceguard_requests_total" and one.value}


def workers_of(pid):
    found = (child for child in psutil.process_iter(["ppid", "cmdline"]) if child.info["ppid"] == pid)
    return [child for child in found if "--as-worker" in (child.info["cmdline"] or ())]


@pytest.mark.thorough
def test_workers_share_a_quota_that_outlives_them(pod):
    pod.engine.play(chat_reply("Yes.", usage=(35, 965)))
    with gateway_of(pod, tls(pod.folder, pod.folder)) as url:

        def status():
            return ask(url, question(max_tokens=900), headers={"x-team": "a"}).status

        assert [status() for _ in range(30)] == [200] * 3 + [429] * 27
        assert requests_by_worker(pod) == {"0", "1"}
        pod.processor.reports.clear()
        for worker in workers_of(pod.processor.program.process.pid):
            worker.kill()
        wait_until(lambda: ask(url, question(max_tokens=900), headers={"x-team": "b"}).status == 200, "new workers")
        assert status() == 429
        pod.processor.configure({}, [pod.engine.address], [])


def test_only_a_gateway_with_a_certificate_from_the_present_authority_is_served(pod, tmp_path):
    def outcome(transport):
        with gateway_of(pod, transport) as url:
            seen = ask(url, question())
        return seen.code or seen.status

    pod.engine.play(empty)
    assert outcome(tls(pod.folder, pod.folder)) == "empty_response"
    old = tmp_path / "old"
    old.mkdir()
    for name in ("gateway.crt", "gateway.key"):
        (pod.folder / name).rename(old / name)
    issued(pod.folder)
    assert outcome(tls(pod.folder, pod.folder)) == "empty_response"
    assert [outcome(transport) for transport in ({}, tls(pod.folder), tls(pod.folder, old))] == [500] * 3
    assert len(pod.engine.received) == 2


def test_a_stopping_pod_closes_its_port_and_finishes_its_streams(pod):
    parent, begun = pod.processor.program.process, threading.Event()
    workers = workers_of(parent.pid)

    def stop():
        begun.wait(60)
        parent.terminate()
        wait_until(lambda: not _listens(pod.processor.address), "the port to close")

    pod.engine.play(reply := chat_stream([*GOOD_TOKENS, stop, *GOOD_TOKENS]))
    with gateway_of(pod, tls(pod.folder, pod.folder)) as url:
        seen = ask(url, question(stream=True), on_piece=lambda _: begun.set())
    assert (seen.body, seen.cut, parent.wait(60)) == (reply.body, False, 0)
    assert [worker.is_running() for worker in workers] == [False, False]


def _listens(address):
    with socket.socket() as probe:
        return probe.connect_ex(Address.parse(address)) == 0


def test_a_secret_that_lacks_a_file_is_refused_at_the_start(tmp_path):
    (issued(tmp_path) / "ca.crt").unlink()
    flags = [f"--{flag}=127.0.0.1:{free_port()}" for flag in ("control-plane", "listen", "metrics", "attached-listen")]
    with pytest.raises(CommandFailed, match=r"the clients' authority in ca\.crt"):
        output_of([*COMMAND, "processor", *flags, f"--attached-tls-folder={tmp_path}"], timeout=60)


async def test_a_worker_that_hangs_is_replaced(monkeypatch):
    monkeypatch.setattr(processors, "_CHECK_SECONDS", 0.1)
    with children.private_folder() as folder:
        pool = processors.Processors(processors.Workers([ports.ANY_PORT], f"unix:{folder}/none"), folder)
        async with pool.started(), asyncio.timeout(120):
            assert not await processors._is_hung(pool.addresses[0])
            (hung,) = workers_of(os.getpid())
            hung.send_signal(signal.SIGSTOP)
            monkeypatch.setattr(processors, "_HUNG_SECONDS", 1)
            keeper = asyncio.create_task(pool.keep_running())
            while not set(workers_of(os.getpid())) - {hung}:
                await asyncio.sleep(0.05)
            keeper.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await keeper
            assert not hung.is_running()
