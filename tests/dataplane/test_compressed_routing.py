"""On the shared port, a compressed request goes to the guard of the model that it names."""

import gzip
import json

import brotli
import pytest
import zstandard

from inferenceguard_filters.programs.addresses import Address
from rigs.attached import GUARD, attached_processor
from rigs.client import ask, question
from rigs.engine import Engine, chat_reply
from rigs.processes import wait_until
from rigs.shared_port import shared_gateway, tenant

GZIP = {"content-encoding": "gzip"}

pytestmark = pytest.mark.thorough


def body(model):
    return json.dumps(question() | {"model": model}).encode()


@pytest.fixture(scope="module")
def cluster():
    with Engine() as first, Engine() as second, attached_processor() as processor:
        processor.configure({}, [first.address], [])
        tenants = tenant(GUARD, [first], {"*": ("demo",)}), tenant("team/other", [second], {"*": ("other",)})
        with shared_gateway(*tenants, processors=[Address.parse(one) for one in processor.listens]) as url:
            first.play(chat_reply(""))
            wait_until(lambda: ask(url, body("demo")).code == "empty_response", "Envoy to reach the processor")
            yield url, {"demo": first, "other": second}


@pytest.mark.parametrize("model", ["demo", "other"])
@pytest.mark.parametrize(
    ("headers", "compress"),
    [
        pytest.param(GZIP, gzip.compress, id="gzip"),
        pytest.param({"content-encoding": "br"}, brotli.compress, id="brotli"),
        pytest.param({"x-body-compressed": "zstd"}, zstandard.compress, id="sglangs-header"),
        pytest.param(GZIP, bytes, id="plain-that-claims-to-be-gzip"),
    ],
)
def test_its_models_engine_gets_the_callers_own_bytes(cluster, model, headers, compress):
    url, engines = cluster
    engines[model].play(chat_reply("The moon."))
    assert ask(url, sent := compress(body(model)), headers=headers).status == 200
    assert [request.body for request in engines[model].received] == [sent]


def test_its_answer_is_judged(cluster):
    url, engines = cluster
    engines["demo"].play(chat_reply(""))
    assert ask(url, gzip.compress(body("demo")), headers=GZIP).code == "empty_response"


@pytest.mark.parametrize(
    ("plain", "code"),
    [(body("nobody"), "model_not_found"), (b"{", "model_not_found"), (b" " * (33 << 20), "request_too_large")],
    ids=["an-unknown-model", "no-json", "too-large"],
)
def test_one_that_cannot_be_routed_is_told_why(cluster, plain, code):
    assert ask(cluster[0], gzip.compress(plain, 1), headers=GZIP).code == code
