"""These tests need a real API server and Envoy. They share one install, and each has namespaces of its own."""

import itertools
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from rigs.apiserver import api_server
from rigs.engine import Engine, healthy
from rigs.install import Operator, installed
from rigs.manifests import any_leader_worker_set
from rigs.processes import wait_until
from rigs.smollm import tokenizer_folder

_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def cluster():
    with api_server() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def install(cluster, tmp_path_factory):
    """Two operators. The gateway and the webhook use the follower, so that every test goes through its relay."""
    values = ("--set=allowedNamespaces={team-*}", "--set=operator.allowReadinessGate=true")
    with installed(cluster, tmp_path_factory.mktemp("install"), *values) as install:
        install.operators = [install.start_operator(Operator())]
        wait_until(install.leader, "a leader")
        install.operators.append(follower := install.start_operator(Operator()))
        install.send_reviews_to(follower)
        install.start_gateway(follower)
        yield install
        for operator in install.operators:
            assert "forbidden" not in operator.program.output(), "the chart's RBAC is missing a right"


@pytest.fixture(scope="session")
def leader_worker_sets(cluster):
    """The real CRD if INFERENCEGUARD_TEST_CRDS names a folder with it, and otherwise one that takes any spec."""
    if folder := os.environ.get("INFERENCEGUARD_TEST_CRDS"):
        cluster.kubectl("create", "--filename", Path(folder, "leaderworkerset.x-k8s.io_leaderworkersets.yaml"))
    else:
        cluster.apply(any_leader_worker_set())
    wait_until(lambda: cluster.kubectl("api-resources", "--api-group=leaderworkerset.x-k8s.io", "-o=name"), "the CRD")


@pytest.fixture
def team(install):
    """Makes a namespace that may use the gateway. Guards are deleted afterwards, which frees their names."""
    yield lambda: install.create_namespace(f"team-{next(_numbers)}")
    install.cluster.kubectl("delete", "ig", "--all", "--all-namespaces", "--wait=false")


@pytest.fixture
def engine():
    """Makes a stand-in engine that says what it serves, as vLLM does."""
    with ExitStack() as stack:

        def start(name, script=healthy, **card):
            model = {"id": name, "root": str(tokenizer_folder()), "max_model_len": 4096} | card
            return stack.enter_context(Engine(script, models=[model]))

        yield start
