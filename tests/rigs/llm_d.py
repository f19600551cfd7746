"""llm-d's real endpoint picker, and Envoy with that picker and no guard.

    with private_network(), Engine(address=("127.0.0.2", 0)) as engine, real_picker([engine.address]) as picker:
        with picker_alone(picker) as url: ...

Give each replica an IP of its own, as a Pod has: the picker tells the endpoints on offer apart by nothing else.
"""

import ctypes
import json
import os
import socket
import tempfile
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.xds.clusters import http_options, load_assignment
from inferenceguard_operator.xds.filters import ROUTER
from inferenceguard_operator.xds.protos import extension, socket_address
from rigs.controllers import controller
from rigs.foreign_envoy import Foreign, serving
from rigs.picker import picker_filter
from rigs.processes import Running, free_port, output_of, running

DEFAULT_SCORERS = {"queue-scorer": 2, "kv-cache-utilization-scorer": 2, "prefix-cache-scorer": 3}
"""The picker's own, with their weights."""
_CLONE_NEWNET = 0x40000000
_MANY = dict.fromkeys(("max_connections", "max_pending_requests", "max_requests"), 40_000)


def _has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


@contextmanager
def private_network():
    """Moves this thread, and the threads and programs that it then starts, to a network that has only loopback.

    The picker listens on every interface, and no flag changes that. This needs root, or `unshare --map-root-user`.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as home:
        if libc.unshare(_CLONE_NEWNET):
            raise OSError(f"Cannot make a network namespace: {os.strerror(ctypes.get_errno())}. Run this as root.")
        try:
            output_of(["ip", "link", "set", "lo", "up"])
            yield
        finally:
            assert libc.setns(home.fileno(), _CLONE_NEWNET) == 0


def lose_packets_to(ip):
    """As if its node were lost. It lasts as long as the private network."""
    assert _has_only_loopback(), "This changes the routing rules. Call it within private_network()."
    rules = ("rule add pref 100 lookup local", "rule del pref 0", f"rule add pref 10 to {ip} blackhole")
    output_of(["ip", "-batch", "-"], input="\n".join(rules) + "\n")


@dataclass(frozen=True)
class RealPicker:
    address: Address
    metrics_port: int
    program: Running

    @property
    def url(self):
        return f"https://{self.address}"

    def scrape(self):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.metrics_port}/metrics", timeout=30) as response:
            return response.read().decode()


@contextmanager
def real_picker(replicas, plugins=(), flags=(), port=None, **settings):
    """It reads `replicas`, each IP:port, from a file, and serves TLS with a certificate that it makes, as by default.

    `plugins` are added to its configuration, each as a type or as a whole entry, and `settings` beside them.
    """
    endpoints = [
        {"name": f"replica-{number}", "address": host, "port": str(port)}
        for number, (host, port) in enumerate(map(Address.parse, replicas))
    ]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as listing:
        json.dump({"endpoints": endpoints}, listing)
        listing.flush()
        configuration = json.dumps(_configuration(listing.name, plugins) | settings)
        arguments = ["--pool-name=pool", "--config-text", configuration, *flags]
        with _started(arguments, {"NAMESPACE": "default"}, port) as picker:
            yield picker


@contextmanager
def picker_of_deployment(cluster, namespace, name):
    """As that Deployment's Pod would run it: with its arguments, its rights and the port 9002."""
    pod = cluster.get("deployment", name, namespace=namespace)["spec"]["template"]["spec"]
    env = {"NAMESPACE": namespace, "KUBECONFIG": str(cluster.kubeconfig_for(namespace, pod["serviceAccountName"]))}
    with _started(pod["containers"][0]["args"], env, port=9002) as picker:
        yield picker


@contextmanager
def _started(arguments, env, port=None):
    assert _has_only_loopback(), "The picker would listen on every interface. Start it within private_network()."
    address, metrics_port = Address("127.0.0.1", port or free_port()), free_port()
    command = [controller("epp"), f"--grpc-port={address.port}", f"--grpc-health-port={free_port()}", "--tracing=false"]
    command += [f"--metrics-port={metrics_port}", "--metrics-endpoint-auth=false", "--enable-pprof=false", *arguments]
    with (
        tempfile.TemporaryDirectory(prefix="picker-") as folder,
        running(command, Path(folder, "log"), env=env, grace_seconds=1) as program,
    ):
        program.wait_until(lambda: socket.create_connection(address).close() or True, "the picker to listen")
        yield RealPicker(address, metrics_port, program)


def _configuration(listing, plugins):
    discovery = {"type": "file-discovery", "parameters": {"path": listing}}
    more = [{"type": one} if isinstance(one, str) else one for one in (*DEFAULT_SCORERS, *plugins)]
    scorers = [{"pluginRef": name, "weight": weight} for name, weight in DEFAULT_SCORERS.items()]
    return {
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "plugins": [discovery, *more],
        "schedulingProfiles": [{"name": "default", "plugins": scorers}],
        "dataLayer": {"discovery": {"pluginRef": "file-discovery"}},
    }


@contextmanager
def picker_alone(picker):
    """Yields the URL of an Envoy that is set up as in llm-d's standalone chart: it dials whom the picker names."""
    route = {"match": {"prefix": "/"}, "route": {"cluster": "replicas", "timeout": "0s"}}
    manager = extension(
        "envoy.filters.network.http_connection_manager",
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="http",
        http_filters=[picker_filter(), ROUTER],
        route_config={"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
    )
    replicas = {
        "name": "replicas",
        "type": "ORIGINAL_DST",
        "lb_policy": "CLUSTER_PROVIDED",
        "original_dst_lb_config": {"use_http_header": True, "http_header_name": "x-gateway-destination-endpoint"},
    }
    tls = extension("envoy.transport_sockets.tls", "transport_sockets.tls.v3.UpstreamTlsContext")
    tls["typed_config"]["common_tls_context"] = {"alpn_protocols": ["h2"]}
    to_picker = {
        "name": "picker",
        "load_assignment": load_assignment("picker", [socket_address(picker.address)]),
        "transport_socket": tls,
        **http_options(explicit_http_config={"http2_protocol_options": {}}),
    }
    address = Address("127.0.0.1", free_port())
    resources = {
        "listeners": [{"address": socket_address(address), "filter_chains": [{"filters": [manager]}]}],
        "clusters": [one | {"circuit_breakers": {"thresholds": [_MANY]}} for one in (replicas, to_picker)],
    }
    with serving(Foreign({"static_resources": resources}, address, ())) as url:
        yield url
