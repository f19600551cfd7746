"""vLLM serves TLS itself, with a certificate of a private authority."""

import ssl

import pytest

from rigs.audit import audit
from rigs.gateway import gateway
from rigs.llama import SERVED_NAME
from rigs.real import vllm
from rigs.real.breaks import listen
from rigs.tls import Issuer


@pytest.mark.vllm
def test_vllm_is_discovered_guarded_and_audited_over_tls(tmp_path):
    issuer = Issuer(tmp_path)
    certificate, key = issuer.files("127.0.0.1")
    flags, trust = ("--ssl-certfile", certificate, "--ssl-keyfile", key), ("--ca-file", str(issuer.ca_file))
    spec = {"model": {"names": [SERVED_NAME], "contextLength": vllm.WINDOW}, "health": {"canaries": []}}
    with vllm.servers(flags, tls=ssl.create_default_context(cafile=issuer.ca_file)) as (url,):
        with gateway(url, spec=spec, flags=trust) as running:
            assert "vLLM 0.32" in running.program.output()
            through_envoy = listen(running.url, "chat", "tides", 6)
            running.configure(spec | {"responses": {"resume": True}})
            assert listen(running.url, "chat", "tides", 6).text == through_envoy.text != ""
        found = audit(url, *trust, "--budget", "4000")
        assert (found["answer"]["result"], found["stream"]["result"]) == ("passed", "passed")
