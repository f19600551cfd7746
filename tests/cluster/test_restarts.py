"""What the operators find when they, or the API server, have been away. There is no gateway."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from inferenceguard_filters.processor.tasks import cancel_and_wait
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.kube import lease
from inferenceguard_operator.kube.api import Api
from inferenceguard_operator.kube.certificates import Certificates
from inferenceguard_operator.settings import Settings
from rigs.apiserver import api_server
from rigs.install import NAMESPACE, RELEASE, Operator, installed
from rigs.processes import wait_until

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    with api_server() as cluster, installed(cluster, tmp_path_factory.mktemp("restarts")) as install:
        yield install


@pytest.fixture
def cluster(install):
    return install.cluster


@pytest.fixture
async def api(cluster, monkeypatch):
    """With the rights that the chart gives the operator."""
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig_for(NAMESPACE, f"{RELEASE}-operator")))
    async with Api.connected() as connected:
        yield connected


@pytest.mark.parametrize("deleted", ["operator", "gateway"])
async def test_both_secrets_have_one_authority_after_either_was_deleted(cluster, api, deleted):
    async def start_two_operators():
        settings = Settings(namespace=NAMESPACE, release=RELEASE)
        async with asyncio.timeout(60):
            await asyncio.gather(*(Certificates(api, settings, self_signed=True).load() for _ in range(2)))

    def secret(holder):
        return cluster.get("secret", f"{RELEASE}-{holder}-tls", namespace=NAMESPACE)["data"]

    await start_two_operators()
    cluster.kubectl("delete", "secret", f"{RELEASE}-{deleted}-tls", "--namespace", NAMESPACE)
    await start_two_operators()
    own = secret("operator")
    assert secret("gateway") == {"ca.crt": own["ca.crt"], "tls.crt": own["gateway.crt"], "tls.key": own["gateway.key"]}
    hooks = cluster.get("validatingwebhookconfiguration", RELEASE)["webhooks"]
    assert {hook["clientConfig"]["caBundle"] for hook in hooks} == {own["ca.crt"]}


async def test_the_leader_keeps_its_lease_through_an_outage_and_loses_it_when_it_dies(cluster, api):
    """Only the leader knows what its canaries found meanwhile. Another would start from the status of before."""

    async def until(condition):
        async with asyncio.timeout(120):
            while not condition():
                await asyncio.sleep(0.05)

    def replica(port):
        return lease.Lease(api, NAMESPACE, f"{RELEASE}-operator", ("pod", Address("127.0.0.1", port)), lambda: None)

    folder = str(cluster.kubeconfig.parent)
    children = [child for child in psutil.Process().children() if child.name() == "kube-apiserver"]
    (server,) = (child for child in children if folder in " ".join(child.cmdline()))
    leader, follower = replica(1), replica(2)
    leading = asyncio.create_task(leader.campaign())
    await until(lambda: leader.leading)
    following = asyncio.create_task(follower.campaign())
    await until(lambda: follower.other_leader)
    await cancel_and_wait([leading])  # It is the later of the two to get through again.
    server.send_signal(signal.SIGSTOP)
    try:
        await asyncio.sleep(lease._DURATION_SECONDS + 1)
    finally:
        server.send_signal(signal.SIGCONT)
    await asyncio.sleep(3)
    leading = asyncio.create_task(leader.campaign())
    await until(lambda: leader.leading or follower.leading)
    assert (leader.leading, follower.leading) == (True, False)

    await cancel_and_wait([leading])
    await until(lambda: follower.leading)
    await cancel_and_wait([following])


def test_the_operator_outlasts_more_refusals_than_kopf_would(install, cluster):
    """An API server that is starting refuses everything, and kopf's own limit is nine tries."""
    binding, operator = cluster.get("clusterrolebinding", f"{RELEASE}-operator"), Operator()
    cluster.kubectl("delete", "clusterrolebinding", f"{RELEASE}-operator")
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(install.start_operator, operator)
        program = wait_until(lambda: operator.program, "the operator")
        program.wait_until(lambda: "attempt #10 failed" in program.output(), "the tenth try", 120)
        cluster.apply(binding | {"metadata": {"name": f"{RELEASE}-operator"}})
        starting.result()
    program.process.terminate()
