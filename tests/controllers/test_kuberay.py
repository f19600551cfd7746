"""Groups, losses, restarts and the gate under the real KubeRay operator. The kubelet and Ray itself are stand-ins."""

import itertools
import time

import pytest

from inferenceguard_operator.workloads.pods import GATE
from rigs import manifests, replicas
from rigs.client import ask, question
from rigs.kubelet import NODE
from rigs.kuberay import HOSTS, SERVE_IMAGE, RayPod, kuberay_controller
from rigs.managed_fleet import ManagedFleet, cluster_under
from rigs.processes import wait_until

GROUPS = 2
QUICK = {"interval": "1s", "successThreshold": 1}
LOSS_SECONDS = 5
_numbers = itertools.count(1)

pytestmark = pytest.mark.timeout(600)


class Fleet(ManagedFleet):
    """The RayCluster or RayService llama, and its guard."""

    def start_engines(self, health):
        """The Service selects every host, although only the first of each replica listens."""
        service = manifests.service(self.space, "hosts", selector={"ray.io/group": "gpu"})
        self.cluster.apply(service, manifests.guard(self.space, "llama", "hosts", health=health))
        self.apply_cluster("healthy")
        self.wait_until_all_serve()

    def start_proxies(self, kind, health, **options):
        """The guard is on the Service that KubeRay makes, and is there first."""
        self.cluster.apply(manifests.guard(self.space, "llama", "llama-serve-svc", health=health))
        (self.apply_service if kind == "RayService" else self.apply_cluster)(f"{SERVE_IMAGE}healthy", **options)

    def apply_cluster(self, image, **options):
        annotations = {"ray.io/enable-serve-service": str(image.startswith(SERVE_IMAGE)).lower()}
        self._apply("RayCluster", _cluster_spec(image, **options), annotations=annotations)

    def apply_service(self, image, head_serves=True, **options):
        spec = {
            "serveConfigV2": "applications: [{name: llm, import_path: 'ray.serve.llm:build_openai_app'}]",
            "excludeHeadPodFromServeSvc": not head_serves,
            "rayClusterDeletionDelaySeconds": 1,
            "rayClusterConfig": _cluster_spec(image, **options),
        }
        self._apply("RayService", spec)

    def _apply(self, kind, spec, **metadata):
        metadata |= {"name": "llama", "namespace": self.space}
        self.cluster.apply({"apiVersion": "ray.io/v1", "kind": kind, "metadata": metadata, "spec": spec})

    def groups(self):
        """The hosts of each multi-host replica in their order, by the name that the guard should give it."""
        found = {}
        for pod in sorted(self.pods.values(), key=lambda pod: not pod.is_leader):
            if not pod.is_head:
                found.setdefault(f"{pod.labels['ray.io/cluster']}-{pod.group}", []).append(pod)
        return found

    def states(self):
        return {row["group"]: (row["state"], row["reason"]) for row in self.status().get("replicas", ())}

    def wait_until_all_serve(self, head_serves=False, groups=GROUPS):
        def all_serve():
            pods, names = self.pods.values(), list(self.groups())
            names += [pod.name for pod in pods if pod.is_head and head_serves]
            are_ready = sum(pod.is_ready and pod.is_running for pod in pods) == len(pods) == 1 + groups * HOSTS
            return are_ready and self.states() == dict.fromkeys(names, ("Healthy", "CanariesPassed"))

        self.wait_until(all_serve, "every group to serve")

    def reached(self):
        """The Pods that a few requests through the bundled gateway get to. Each must be answered."""
        url, engines = f"http://127.0.0.1:{self.status()['gatewayPort']}", [p for p in self.pods.values() if p.engine]
        for pod in engines:
            pod.engine.received.clear()
        assert {ask(url, question()).status for _ in range(10)} == {200}
        return {pod.name for pod in engines if pod.engine.received}


def _cluster_spec(image, groups=GROUPS):
    def template(**container):
        gates = [{"conditionType": GATE}]
        containers = [{"name": "ray", "image": image, **container}]
        return {"spec": {"nodeName": NODE, "readinessGates": gates, "containers": containers}}

    sizes = {"replicas": groups, "minReplicas": 0, "maxReplicas": 9, "numOfHosts": HOSTS}
    engine = {} if image.startswith(SERVE_IMAGE) else {"command": ["sh", "-c", "ray start && vllm serve demo"]}
    workers = {"groupName": "gpu", "rayStartParams": {}, "template": template(**engine), **sizes}
    head = {
        "template": template(
            ports=[{"name": "serve", "containerPort": 8000}, {"name": "dashboard", "containerPort": 8265}]
        )
    }
    return {"headGroupSpec": head, "workerGroupSpecs": [workers]}


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory):
    with cluster_under(kuberay_controller, tmp_path_factory.mktemp, RayPod, has_gateway=True) as (install, kubelet):
        yield install.cluster, kubelet


@pytest.fixture
def fleet(_cluster):
    cluster, kubelet = _cluster
    space = f"team-{next(_numbers)}"
    cluster.kubectl("create", "namespace", space)
    yield Fleet(cluster, kubelet, space)
    cluster.kubectl("delete", "ig,rayservices,rayclusters", "--all", "--namespace", space, "--wait=false")


def test_each_replica_is_a_group_whose_first_host_serves(fleet):
    fleet.start_engines(QUICK)
    assert fleet.reached() == {hosts[0].name for hosts in fleet.groups().values()}
    gates = {(pod.is_leader, pod.condition(GATE)["reason"]) for pod in fleet.pods.values()}
    assert gates == {(True, "Admitted"), (False, "NotServing")}


def test_a_worker_that_exits_takes_its_group_out(fleet):
    """KubeRay leaves such a Pod to the kubelet, and the first host goes on answering here, so no canary can tell."""
    fleet.start_engines({})
    (name, (_, worker)), (_, (other, _)) = fleet.groups().items()
    worker.has_exited = True
    fleet.wait_until(lambda: not worker.is_ready, "Kubernetes to know")
    wait_until(lambda: fleet.reached() == {other.name}, "requests to avoid the group", LOSS_SECONDS)
    fleet.wait_until(lambda: fleet.states()[name] == ("Quarantined", "PodLost"), "the status to say why")
    assert fleet.reached() == {other.name}


def test_a_worker_that_is_deleted_takes_its_group_out_and_its_successor_serves(fleet):
    fleet.start_engines(QUICK)
    (leader, worker), (other, _) = fleet.groups().values()
    fleet.cluster.kubectl("delete", "pod", worker.name, "--namespace", fleet.space, "--wait=false")
    wait_until(lambda: leader.name not in fleet.reached(), "requests to avoid the group", LOSS_SECONDS)
    fleet.wait_until(lambda: leader.is_gone, "KubeRay to remove the rest of the group")
    fleet.wait_until_all_serve()
    assert other.name in fleet.pods
    fleet.wait_until(lambda: len(fleet.reached()) == GROUPS, "the new group to get requests")


def test_a_bad_group_is_restarted_whole_and_once(fleet):
    fleet.start_engines(QUICK | {"action": "Restart"})
    before, (bad, _) = fleet.pods, fleet.groups().values()
    bad[0].engine.behaviour = replicas.null_content
    fleet.wait_until(lambda: all(pod.is_gone for pod in bad), "its hosts to be evicted")
    fleet.wait_until_all_serve()
    assert before.keys() - fleet.pods.keys() == {pod.name for pod in bad}
    assert len(fleet.kubelet.history(fleet.space)) == len(before) + HOSTS
    assert (len(fleet.status()["health"]["restarts"]), fleet.events("RestartFailed")) == (1, [])


def test_a_bad_new_group_is_held_and_kuberay_can_still_scale_it_away(fleet):
    fleet.start_engines(QUICK)
    good = {hosts[0].name for hosts in fleet.groups().values()}
    fleet.apply_cluster("garbage", groups=GROUPS + 1)
    fleet.wait_until(lambda: ("Held", "Held") in fleet.states().values(), "a hold")
    assert fleet.reached() == good
    fleet.apply_cluster("healthy", groups=0)
    fleet.wait_until(lambda: not fleet.groups(), "the workers to go")


@pytest.mark.parametrize("kind", ["RayService", "RayCluster"])
def test_a_proxy_is_taken_out_but_never_restarted_for_what_it_relays(fleet, kind):
    """KubeRay labels the proxies of a RayService. Those of a RayCluster are known by their command."""
    fleet.start_proxies(kind, QUICK | {"action": "Restart"})
    fleet.wait_until_all_serve(head_serves=True)
    before, (name, bad) = fleet.pods, next(iter(fleet.groups().items()))
    for pod in bad:
        pod.engine.behaviour = replicas.null_content
    fleet.wait_until(lambda: fleet.states().get(name, "?")[0] != "Healthy", "a conviction")
    time.sleep(5)  # Several times what a restart waits for.
    assert (fleet.events("Restarting"), fleet.pods.keys()) == ([], before.keys())
    assert fleet.states()[name][0] == "Quarantined"
    fleet.wait_until(lambda: not bad[0].is_ready, "its gate to take it out of KubeRay's Service too")
    assert fleet.reached().isdisjoint(pod.name for pod in bad)
    assert "is a router, so it is never restarted" in manifests.condition(fleet.status(), "Healthy")["message"]
    for pod in bad:
        pod.engine.behaviour = replicas.healthy
    fleet.wait_until_all_serve(head_serves=True)


@pytest.mark.parametrize("head_serves", [True, False])
def test_a_gated_ray_service_starts_and_is_updated(fleet, head_serves):
    """KubeRay deploys nothing until the head is Ready, and counts the service as ready only once a proxy is."""

    def active_cluster():
        status = fleet.cluster.get("rayservice", "llama", namespace=fleet.space).get("status", {})
        is_ready = manifests.condition(status, "Ready").get("status") == "True"
        return is_ready and status["activeServiceStatus"].get("rayClusterName")

    fleet.start_proxies("RayService", QUICK, head_serves=head_serves)
    fleet.wait_until_all_serve(head_serves)
    first = fleet.wait_until(active_cluster, "the RayService to be ready")
    serving = {name for name, pod in fleet.pods.items() if head_serves or not pod.is_head}
    fleet.wait_until(lambda: fleet.reached() == serving, "every proxy to get requests")

    fleet.apply_service(f"{SERVE_IMAGE}one-in-fifty-empty", head_serves)
    fleet.wait_until(lambda: active_cluster() not in (False, first), "the switch to a new cluster")
    fleet.wait_until_all_serve(head_serves)


def test_a_bad_update_of_a_ray_service_is_not_stopped_but_is_reported(fleet):
    """The new cluster's Pods are Ready before the Service selects them."""
    fleet.start_proxies("RayService", QUICK)
    fleet.wait_until_all_serve(head_serves=True)
    fleet.wait_until(lambda: "unstreamed" in fleet.status()["health"].get("proven", ()), "the canaries to pass")
    fleet.apply_service(f"{SERVE_IMAGE}garbage")
    fleet.wait_until(lambda: {pod.image for pod in fleet.pods.values()} == {"garbage"}, "the old cluster to go")
    fleet.wait_until(lambda: manifests.condition(fleet.status(), "Healthy")["reason"] == "AllReplicasFail", "the news")
