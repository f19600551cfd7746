"""From `kubectl apply` to enforcement, and the operator's memory, on a real API server with a real Envoy.

    python benchmarks/operator_scale.py [--guards 500] [--runs 7]

It measures with one guard in place, and again with many. Each of those has ten Pods, which are ten scripted replicas
on loopback that all guards share. Canaries run as they do by default. A time runs from the start of `kubectl` to the
first request that the change refuses. The tokenizer is already loaded. Memory and cores are the operator's alone,
though the API server, Envoy, the processor and the replicas run on the same cores.
"""

import argparse
import asyncio
import collections
import contextlib
import itertools
import multiprocessing
import os
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from inferenceguard_operator.kube.api import Api, path
from rigs import manifests
from rigs.apiserver import api_server
from rigs.client import ask, question
from rigs.install import Operator, installed
from rigs.processes import free_port
from rigs.replicas import Replica
from rigs.smollm import tokenizer_folder

HOSTS = [f"127.0.0.{number}" for number in range(1, 11)]
GUARDS_PER_NAMESPACE = 10
CONTAINER = {
    "image": "vllm/vllm-openai",
    "args": ["--model=org/llama", "--max-model-len=4096", "--enable-auto-tool-choice", "--tool-call-parser=hermes"],
    "env": [{"name": f"SETTING_{number}", "value": "x" * 32} for number in range(10)],
}
KINDS = ("Programmed", "Counting", "Healthy")
SETTLED_SECONDS = 60
"""One interval of canaries."""
_numbers = itertools.count()


def serve_replicas(port):
    with contextlib.ExitStack() as stack:
        for host in HOSTS:
            replica = stack.enter_context(Replica(address=(host, port)))
            replica.canaries = collections.deque(maxlen=1)
        threading.Event().wait()


def namespace_of(number):
    return f"team-{number // GUARDS_PER_NAMESPACE}"


def guard(namespace, name, service=None, **spec):
    return manifests.guard(
        namespace, name, service, model={"names": [name], "tokenizer": str(tokenizer_folder())}, **spec
    )


async def populate(numbers, port):
    async def create(plural, body):
        await api.call("POST", path(body["apiVersion"], plural, body["metadata"]["namespace"]), body)

    async def one_guard(number):
        space, name = namespace_of(number), f"model-{number}"
        pods = [f"{name}-{index}" for index in range(len(HOSTS))]
        async with slots:
            for pod, host in zip(pods, HOSTS, strict=True):
                await create("pods", manifests.pod(space, pod, {"app": name}, **CONTAINER))
                running = {"status": {"phase": "Running", "podIP": host}}
                await api.call("PATCH", path("v1", "pods", space, pod) + "/status", running)
            await create("services", manifests.service(space, name))
            await create("endpointslices", manifests.endpoint_slice(space, name, name, port, pods))
            await create("inferenceguards", guard(space, name))

    slots = asyncio.Semaphore(8)
    async with Api.connected() as api:
        await asyncio.gather(*map(one_guard, numbers))


def seconds_to_enforce(install, manifest, request, code):
    started = time.monotonic()
    install.cluster.apply(manifest)
    while ask(install.url, request).code != code or not is_ours(install, manifest):
        if time.monotonic() - started > 120:
            raise SystemExit("The change was never enforced.")
        time.sleep(0.01)
    return time.monotonic() - started


def is_ours(install, manifest):
    """A lone guard takes any model name, so its refusal must not pass for the new one's."""
    return manifest["metadata"]["name"].encode() in ask(install.url, path="/v1/models", method="GET").body


def measure(install, runs):
    added, edited = [], []
    for name in (f"new-{next(_numbers)}" for _ in range(runs)):
        manifest, too_long = guard("team-0", name, "model-0"), question("tide " * 5000, model=name)
        added.append(seconds_to_enforce(install, manifest, too_long, "context_length_exceeded"))
        time.sleep(2)
        manifest = guard("team-0", name, "model-0", budget={"maxOutputTokens": 100})
        edited.append(
            seconds_to_enforce(install, manifest, question(model=name, max_tokens=101), "max_tokens_exceeded")
        )
        install.cluster.kubectl("delete", "ig", name, "--namespace=team-0")
        time.sleep(2)
    return [f"{statistics.median(times):.2f} s ({max(times):.2f} s)" for times in (added, edited)]


def is_settled(operator, guards):
    lines = (f'inferenceguard_operator_guards{{condition="{kind}",status="True"}} {guards}.0' for kind in KINDS)
    page = operator.metrics()
    return all(line in page for line in lines) or time.sleep(10 if guards > 1 else 0)


def row(install, operator, guards, runs):
    process = psutil.Process(operator.program.process.pid)
    operator.program.wait_until(lambda: is_settled(operator, guards), "every guard to be in force", 900)
    seconds = SETTLED_SECONDS if guards > 1 else 5
    process.cpu_percent()
    time.sleep(seconds)
    cpu, times = process.cpu_percent(), measure(install, runs)
    status = Path(f"/proc/{process.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    print(f"| {guards} | {guards * len(HOSTS):,} | {' | '.join(times)} | {peak:.0f} MB | {cpu / 100:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--guards", type=int, default=500)
    parser.add_argument("--runs", type=int, default=7)
    options, port = parser.parse_args(), free_port()
    replicas = multiprocessing.Process(target=serve_replicas, args=(port,), daemon=True)
    replicas.start()
    with (
        tempfile.TemporaryDirectory() as folder,
        api_server() as cluster,
        installed(cluster, Path(folder)) as install,
    ):
        os.environ["KUBECONFIG"] = str(cluster.kubeconfig)
        for namespace in sorted({namespace_of(number) for number in range(options.guards)}):
            install.create_namespace(namespace)
        asyncio.run(populate([0], port))
        operator = install.start_operator(Operator())
        install.send_reviews_to(operator)
        install.start_gateway(operator)
        print("| Guards | Endpoints | New guard, median (worst) | Edit, median (worst) | Peak memory | Cores at rest |")
        print("|---:|---:|---:|---:|---:|---:|")
        row(install, operator, 1, options.runs)
        # So the peak includes a cold start, with every object to list at once.
        operator.program.process.terminate()
        operator.program.process.wait()
        asyncio.run(populate(range(1, options.guards), port))
        install.start_operator(operator)
        row(install, operator, options.guards, options.runs)


if __name__ == "__main__":
    main()
