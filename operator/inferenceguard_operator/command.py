"""Run the Kubernetes operator. The chart starts it for you, and makes the objects that it expects."""

import argparse
import socket

from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.settings import Settings

_DEFAULT = "default: %(default)s"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--namespace", required=True, help="where the chart is installed")
    add("--release", default=Settings.release, metavar="NAME", help=f"what the chart's names start with; {_DEFAULT}")
    add("--allow-namespace", action="append", default=[], metavar="GLOB", help="may use the gateway; repeat for more")
    add("--tokenizer-root", metavar="PATH", help="the only folder on the processors that guards may name")
    add("--offline", action="store_true", help="look for Hugging Face ids under the tokenizer root")
    add("--no-secrets", action="store_true", help="do not watch labelled Secrets")
    add("--allow-restart", action="store_true", help="evict the Pods of a bad group, where its guard asks for that")
    add("--allow-readiness-gate", action="store_true", help="set the condition inferenceguard.io/verified on Pods")
    add("--no-gateway", action="store_true", help="there are no gateway pods, so guards act only through that gate")
    add("--shared-quotas", action="store_true", help="the processors have a quota store in common")
    add("--attach", action="store_true", help="put guards with targetRefs on Envoy Gateway, Istio or kgateway")
    add("--close-attached-port", action="store_true", help="let only attached gateways reach the processors")
    add("--gateway-namespace", action="append", metavar="NAME", help="holds Gateways; repeat for more; default: any")
    add("--cluster-domain", default=Settings.cluster_domain, metavar="NAME", help=f"for Istio; {_DEFAULT}")
    add("--external-certificates", action="store_true", help="something else, such as cert-manager, makes them")
    add("--trace-collector", type=Address.parse, metavar="HOST:PORT", help="takes Envoy's spans, as OTLP over gRPC")
    add("--name", default=socket.gethostname(), help="this replica's name; default: the host name")
    add("--advertise", default="127.0.0.1", metavar="IP", help=f"where other replicas reach this one; {_DEFAULT}")
    for flag, default, meaning in (
        ("--xds", "127.0.0.1:18000", "for Envoy and the processors"),
        ("--webhook", "127.0.0.1:9443", "for the API server"),
        ("--probes", "127.0.0.1:8081", "/healthz, /readyz and /metrics"),
        ("--gateway", str(Settings.gateway), "where Envoy is told to listen"),
    ):
        add(flag, type=Address.parse, default=default, metavar="HOST:PORT", help=f"{meaning}; {_DEFAULT}")
    processors = f"where each Envoy finds a processor; repeat for more; default: {Settings.processors[0]}"
    add("--processor", type=Address.parse, action="append", metavar="HOST:PORT", help=processors)


def execute(arguments: argparse.Namespace) -> None:
    import gc

    import uvloop

    from inferenceguard_filters.programs.ports import reserve
    from inferenceguard_filters.telemetry import logs
    from inferenceguard_operator.controller.program import Instance, run

    for flag in ("xds", "webhook", "probes"):
        reserve(getattr(arguments, flag), f"--{flag}").close()
    settings = Settings(
        namespace=arguments.namespace,
        release=arguments.release,
        allowed_namespaces=tuple(arguments.allow_namespace),
        tokenizer_root=arguments.tokenizer_root,
        offline=arguments.offline,
        read_secrets=not arguments.no_secrets,
        allow_restart=arguments.allow_restart,
        allow_readiness_gate=arguments.allow_readiness_gate,
        has_gateway=not arguments.no_gateway,
        shared_quotas=arguments.shared_quotas,
        attach=arguments.attach,
        close_attached_port=arguments.close_attached_port,
        gateway_namespaces=tuple(arguments.gateway_namespace or Settings.gateway_namespaces),
        cluster_domain=arguments.cluster_domain,
        gateway=arguments.gateway,
        processors=tuple(arguments.processor or Settings.processors),
        trace_collector=arguments.trace_collector,
    )
    ports = (arguments.xds, arguments.webhook, arguments.probes)
    instance = Instance(arguments.name, arguments.advertise, *ports, not arguments.external_certificates)
    logs.configure()
    # Each rebuild makes many short-lived objects. By default that sets off full collections, which scan the cache.
    gc.set_threshold(20_000)
    uvloop.run(run(settings, instance))
