"""The latest release's chart and image, upgraded to the checkout under live traffic."""

import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from rigs.client import ask, question
from rigs.install import CHART, COMMAND, NAMESPACE, RELEASE
from rigs.manifests import guard, status_when
from rigs.node.release import (
    SHARED,
    envoy_gateway,
    has_left,
    image_flag,
    live_streams,
    pods,
)
from rigs.node.upgrade import LLAMA, POOL, RESUMING, SPECS, TEAM, assert_guards_hold, images, installed, lasting_state
from rigs.processes import wait_until
from rigs.released import LATEST, field_paths, released_source, spec_and_status_schema

pytestmark = pytest.mark.timeout(1200)


def paths_in(value, path):
    if isinstance(value, list):
        for item in value:
            yield from paths_in(item, path)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield f"{path}.{name}"
            yield from paths_in(inner, f"{path}.{name}")


def test_the_guards_use_every_released_field():
    released = field_paths(spec_and_status_schema(released_source(LATEST)))
    fields = {path for path in released if path.startswith("spec.") and "=" not in path}
    assert fields - set(paths_in(list(SPECS.values()), "spec")) == set()


@pytest.fixture
def released(cluster, tmp_path):
    with installed(cluster, LATEST, tmp_path):
        yield


def assert_an_edit_takes_effect(cluster, limit):
    cluster.apply(guard(TEAM, "pool", routing=None, **SPECS["pool"], budget={"maxOutputTokens": limit}))
    status_when(cluster, TEAM, "pool", 120, Programmed="Programmed")
    assert [ask(POOL, question(max_tokens=limit + over)).code for over in (0, 1)] == [None, "max_tokens_exceeded"]


@contextmanager
def steady_requests():
    """Every one must succeed, each on a new connection."""
    stop, outcomes = threading.Event(), Counter()

    def call():
        while not stop.wait(0.1):
            for url in (LLAMA, POOL):
                seen = ask(url, question(max_tokens=20))
                outcomes[url, seen.status, seen.code] += 1

    with ThreadPoolExecutor(1) as pool:
        calling = pool.submit(call)
        try:
            yield
        finally:
            stop.set()
    calling.result()
    assert outcomes.keys() == {(LLAMA, 200, None), (POOL, 200, None)}, outcomes


def a_new_operator_leads(cluster):
    holder = cluster.get("lease", f"{RELEASE}-operator", namespace=NAMESPACE)["spec"].get("holderIdentity") or ""
    names = [one["metadata"]["name"] for one in pods(cluster, "operator")]
    return images(cluster, "operator") == {cluster.product_image} and holder.partition("@")[0] in names


def test_an_upgrade_cuts_no_stream_and_keeps_guards_convictions_and_counters(cluster, released):
    before, (old,) = lasting_state(cluster), pods(cluster, "gateway")
    assert sorted(before["pool replicas"].values()) == ["Healthy", "Quarantined"]
    assert before["gateway policies"]
    gateway = (f"deployment/{RELEASE}-gateway", "--namespace", NAMESPACE)
    with envoy_gateway(cluster, TEAM) as theirs:
        assert_guards_hold(theirs)
        with steady_requests(), live_streams(cluster, TEAM, [LLAMA, SHARED, RESUMING, theirs] * 2):
            # The pause makes the mixed state last: the released Envoy and processor, under new operators.
            cluster.kubectl("rollout", "pause", *gateway)
            values = ("--reset-then-reuse-values", image_flag(cluster.product_image))
            cluster.helm("upgrade", RELEASE, CHART, "--namespace", NAMESPACE, *values)
            wait_until(lambda: a_new_operator_leads(cluster), "the operators to be replaced", 300)
            assert_an_edit_takes_effect(cluster, 100)
            assert images(cluster, "gateway") == {LATEST.image}
            assert lasting_state(cluster) == before
            assert_guards_hold(theirs)

            cluster.kubectl("rollout", "resume", *gateway)
            wait_until(lambda: has_left(cluster, TEAM, old), "the old pod to leave the guard's Service", 300)
            assert_an_edit_takes_effect(cluster, 50)
        wait_until(lambda: images(cluster, "gateway") == {cluster.product_image}, "the old pod to end", 120)
        assert lasting_state(cluster) == before
        assert_guards_hold(theirs)
    printed = subprocess.run([*COMMAND, "check"], env=cluster.environment(), capture_output=True, text=True).stdout
    assert "stopped at" not in printed
    assert f"FAIL  {TEAM}/llama: Healthy is False (AllReplicasFail)" in printed
