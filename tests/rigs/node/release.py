"""A Helm release on the one-node cluster, and a team that uses it."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import rigs
from rigs.client import ask, question
from rigs.foreign_envoy import foreign_gateway, serving
from rigs.gateway import merged
from rigs.gateway_crds import install_crds
from rigs.install import NAMESPACE, RELEASE
from rigs.manifests import pod
from rigs.processes import wait_until
from rigs.team_gateway import KINDS, add_gateway, add_route

SHARED = f"http://{RELEASE}-gateway.{NAMESPACE}.svc"
TOO_LONG = question("tide " * 5000, model="tides")


def image_flag(image):
    repository, _, tag = image.partition(":")
    return f"--set=image.repository={repository},image.tag={tag}"


def value_flags(cluster, **more):
    """Values that fit the chart on the node."""
    small = {"resources": {"requests": {"cpu": "10m", "memory": "64Mi"}}}
    values = {
        "tokenizers": {"volume": {"hostPath": {"path": str(cluster.tokenizer_folder)}}, "offline": True},
        "attach": {"enabled": True},
        "operator": small | {"allowRestart": True},
        "gateway": {"replicas": 1, "shutdownDelaySeconds": 5, "envoy": small, "processor": small},
    }
    return [f"--set-json={name}={json.dumps(value)}" for name, value in merged(values, more).items()]


def create_team(cluster, team):
    """A namespace that holds the stand-in engines' source."""
    cluster.kubectl("create", "namespace", team)
    names = ("engine.py", "engine_pod.py", "replicas.py")
    files = [f"--from-file={Path(rigs.__file__).with_name(name)}" for name in names]
    cluster.kubectl("create", "configmap", "engine", "--namespace", team, *files)
    wait_until(lambda: cluster.get("serviceaccount", "default", namespace=team), "the service account")


def engine_pod(cluster, team, name, app, program, *arguments):
    manifest = pod(
        team,
        name,
        {"app": app},
        image=cluster.product_image,
        command=["python", f"/engine/{program}", *arguments],
        volumeMounts=[{"name": "engine", "mountPath": "/engine"}],
        readinessProbe={"httpGet": {"path": "/health", "port": 8000}, "periodSeconds": 1, "failureThreshold": 60},
    )
    manifest["spec"]["volumes"] = [{"name": "engine", "configMap": {"name": "engine"}}]
    return manifest


def pod_address(cluster, team, name):
    return cluster.get("pod", name, namespace=team)["status"]["podIP"] + ":8000"


def pods(cluster, component):
    return cluster.get("pods", f"--selector=app.kubernetes.io/component={component}", namespace=NAMESPACE)


def has_left(cluster, team, old):
    """Whether the Service of the guard `llama` leads to other gateway pods only."""
    endpoints = cluster.get("endpointslice", "llama-guarded", namespace=team)["endpoints"]
    ready = [endpoint["addresses"][0] for endpoint in endpoints if endpoint["conditions"]["ready"]]
    return ready and old["status"]["podIP"] not in ready


@contextmanager
def live_streams(cluster, team, urls):
    """Tokens flow throughout. Afterwards every stream must hold every number."""
    begun = [threading.Event() for _ in urls]
    with ThreadPoolExecutor(len(urls)) as pool:
        try:
            streams = []
            for url, event in zip(urls, begun, strict=True):
                request = question("count", model="tides", stream=True)
                streams.append(pool.submit(ask, url, request, on_piece=lambda _, event=event: event.set()))
                assert event.wait(60)
            yield
            assert not any(stream.done() for stream in streams)
        finally:
            ask(f"http://{pod_address(cluster, team, 'healthy')}", question("stop"))
    for seen in (stream.result() for stream in streams):
        *tokens, _, done = (line.removeprefix(b"data: ") for line in seen.body.split(b"\n\n") if line)
        assert (seen.status, seen.cut, done) == (200, False, b"[DONE]")
        numbers = [int(json.loads(token)["choices"][0]["delta"]["content"]) for token in tokens]
        assert numbers == list(range(len(numbers)))


def add_envoy_gateway(cluster, team):
    """The objects of an Envoy Gateway, with the team's route `llama`."""
    if not cluster.get("namespace", "edge"):
        install_crds(cluster, [kind for kind in KINDS if "kgateway" not in kind.group])
        cluster.kubectl("create", "namespace", "edge")
        add_gateway(cluster, "envoy-gateway")
    add_route(cluster, "envoy-gateway", team, "llama")


def envoy_gateway(cluster, team):
    """An Envoy on the node stands in for that gateway, with the guard `attached`. It yields its URL."""
    processor = cluster.get("service", f"{RELEASE}-processor", namespace=NAMESPACE)["spec"]["clusterIP"]
    replicas = [pod_address(cluster, team, "healthy")]
    return serving(foreign_gateway("envoy-gateway", f"{processor}:9003", replicas, f"{team}/attached"))
