"""The real istiod as its charts install it, and our Envoy as a gateway's pod. They need a private network."""

import json
from contextlib import contextmanager

from inferenceguard_cli.run.envoy import find_envoy
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.xds.clusters import http_options, load_assignment
from inferenceguard_operator.xds.protos import extension, socket_address
from rigs.controllers import controller, source
from rigs.pools import start_pod
from rigs.processes import answers, running, wait_until
from rigs.real_gateway import TheirEnvoy

VERSION = "1.29.6"
NAMESPACE = "istio-system"
ENVOY = TheirEnvoy("http://127.0.0.1:80", admin="http://127.0.0.1:15000")
DRAIN_SECONDS = 45
"""The default of `drainDuration`, which Istio's agent gives to Envoy."""
_POD_IP = "192.0.2.9"
_XDS, _READINESS = Address("127.0.0.1", 15012), Address("127.0.0.1", 8080)
_FOR_STOCK_ENVOY = {
    "env": {"PILOT_ENABLE_METADATA_EXCHANGE": "false", "PILOT_ENABLE_ALPN_FILTER": "false"},
    "telemetry": {"enabled": False},
    "meshConfig": {"enableAutoMtls": False},
}
"""It lacks Istio's three filters of its own, and the agent that would serve the mesh's certificates."""


def install_istio(cluster, folder, **env):
    """Its charts, with the webhook that validates EnvoyFilters."""
    checkout = source(f"istio-{VERSION}")
    for name in ("gateway-api-crd", "gateway-api-inference-extension-crd"):
        cluster.kubectl("create", "--filename", checkout / f"tests/integration/pilot/testdata/{name}.yaml")
    values = folder / "values.json"
    values.write_text(json.dumps(_FOR_STOCK_ENVOY | {"env": _FOR_STOCK_ENVOY["env"] | env}))
    charts, where = checkout / "manifests/charts", ("--namespace", NAMESPACE)
    cluster.helm("install", "base", charts / "base", *where, "--create-namespace")
    cluster.helm("install", "istiod", charts / "istio-control/istio-discovery", *where, "--values", values)
    change = {"spec": {"type": "ExternalName", "externalName": "localhost", "ipFamilies": None, "selector": None}}
    cluster.kubectl("patch", "service/istiod", *where, "--type=merge", "--patch", json.dumps(change))
    cluster.kubectl("wait", "crd", "--all", "--for=condition=Established", "--timeout=120s")


@contextmanager
def istiod(cluster, folder, **env):
    """With its Deployment's arguments and rights."""
    (container,) = cluster.get("deployment", "istiod", namespace=NAMESPACE)["spec"]["template"]["spec"]["containers"]
    kubeconfig = cluster.kubeconfig_for(NAMESPACE, "istiod")
    env = {one["name"]: one["value"] for one in container["env"] if "value" in one} | env
    env |= {"POD_NAME": "istiod-0", "POD_NAMESPACE": NAMESPACE, "KUBECONFIG": str(kubeconfig)}
    flags = [f"--kubeconfig={kubeconfig}", f"--secureGRPCAddr={_XDS}", f"--httpAddr={_READINESS}", "--ctrlz_port=0"]
    flags += ["--httpsAddr=127.0.0.1:443", "--grpcAddr=127.0.0.1:15010", "--monitoringAddr=127.0.0.1:15014"]
    command = ["env", f"--chdir={folder}", controller("pilot-discovery"), *container["args"], *flags]
    with running(command, folder / "log", env=env, grace_seconds=0) as server:
        server.wait_until(lambda: answers(f"http://{_READINESS}/ready"), "istiod to be ready", 180)
        hooks = ("validatingwebhookconfiguration", "istiod-default-validator")
        server.wait_until(lambda: cluster.get(*hooks)["webhooks"][0]["failurePolicy"] == "Fail", "its webhook", 180)
        yield server


@contextmanager
def its_envoy(cluster, folder):
    """Runs as the pod of the Deployment that istiod makes for the Gateway in `edge`, with that pod's identity."""
    (deployment,) = wait_until(lambda: cluster.get("deployments", namespace="edge"), "the gateway's Deployment", 180)
    pod = {"apiVersion": "v1", "kind": "Pod", **deployment["spec"]["template"]}
    pod["metadata"] |= {"name": "gateway-0", "namespace": "edge"}
    start_pod(cluster, pod, _POD_IP)
    token = cluster.kubectl("create", "token", pod["spec"]["serviceAccountName"], "-n", "edge", "--audience=istio-ca")
    root = wait_until(lambda: cluster.get("configmap", "istio-ca-root-cert", namespace="edge"), "istiod's authority")
    (folder / "envoy.json").write_text(json.dumps(_bootstrap(pod, token.strip(), root["data"]["root-cert.pem"])))
    command = [find_envoy(), "-c", folder / "envoy.json", "--concurrency", 1, "--disable-hot-restart", "-l", "warn"]
    command += ["--drain-time-s", DRAIN_SECONDS, "--drain-strategy", "immediate"]
    with running(command, folder / "log", grace_seconds=0) as envoy:
        envoy.wait_until(lambda: answers(f"{ENVOY.admin}/ready"), "Envoy to be ready", 180)
        yield envoy


def _bootstrap(pod, token, authority):
    """What matters of the one that Istio's agent writes. The agent would also add the token."""
    metadata = {
        "NAMESPACE": "edge",
        "CLUSTER_ID": "Kubernetes",
        "ISTIO_VERSION": VERSION,
        "SERVICE_ACCOUNT": pod["spec"]["serviceAccountName"],
        "LABELS": pod["metadata"]["labels"],
    }
    identity = [{"key": "authorization", "value": f"Bearer {token}"}, {"key": "clusterid", "value": "Kubernetes"}]
    service = {"envoy_grpc": {"cluster_name": "xds-grpc"}, "initial_metadata": identity}
    from_istiod = {"ads": {}, "initial_fetch_timeout": "0s"}
    trust = {"alpn_protocols": ["h2"], "validation_context": {"trusted_ca": {"inline_string": authority}}}
    xds = {
        "name": "xds-grpc",
        "load_assignment": load_assignment("xds-grpc", [socket_address(_XDS)]),
        "transport_socket": extension("tls", "transport_sockets.tls.v3.UpstreamTlsContext", common_tls_context=trust),
        **http_options(explicit_http_config={"http2_protocol_options": {}}),
    }
    name = f"router~{_POD_IP}~{pod['metadata']['name']}.edge~edge.svc.cluster.local"
    return {
        "node": {"id": name, "cluster": "gateway.edge", "metadata": metadata},
        "admin": {"address": socket_address(Address.parse(ENVOY.admin.removeprefix("http://")))},
        "dynamic_resources": {
            "ads_config": {"api_type": "DELTA_GRPC", "grpc_services": [service]},
            "lds_config": from_istiod,
            "cds_config": from_istiod,
        },
        "static_resources": {"clusters": [xds]},
    }
