"""Real Envoy, configured as each gateway's source would translate our objects. No gateway's controller runs.

Followed: Envoy Gateway d32f282 (internal/xds/translator), Istio 86c9f01 (pilot/pkg/networking/core), and kgateway
48460f7 (pkg/kgateway). Only what bears on the filter is modelled: route names, filter settings, buffers and timeouts.
"""

import json
import re
import socket
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from inferenceguard_cli.run.envoy import find_envoy
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.attach import envoy_snippet
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.xds.protos import extension, socket_address, typed
from rigs import gateway_api as api
from rigs.processes import free_port, running

FLAVOURS = (*api.CONTROLLERS, "by-hand")
UNGUARDED_PREFIX = "/unguarded"
"""A second route to the same replicas, which the guard does not target."""

_EXT_PROC = "filters.http.ext_proc.v3.ExternalProcessor"
_ROUTER = extension("envoy.filters.http.router", "filters.http.router.v3.Router")


@dataclass(frozen=True)
class Foreign:
    config: dict
    """Envoy's static bootstrap."""
    address: Address
    route_patterns: tuple
    """What the processor's policy must hold to know the guard."""


def foreign_gateway(
    flavour, processor, upstreams, guard="team/llama", fail_closed=False, routes=None, before=(), after=()
):
    """The guard is on the route named llama, by default for every path. `processor` and `upstreams` are IP:port.

    `routes` are in the order of precedence. `before` and `after` are the gateway's own filters, around the guard's.
    """
    namespace = guard.partition("/")[0]
    routes = routes or [
        api.route(f"{namespace}/other", [api.rule(path=UNGUARDED_PREFIX)]),
        api.route(f"{namespace}/llama"),
    ]
    processor, patterns = Address.parse(processor), ()
    if flavour == "by-hand":
        parts = _by_hand(envoy_snippet(Plan(Policy(name=guard, fail_closed=fail_closed)), processor), routes)
    else:
        attachment = api.attached([*api.ready(flavour), *routes], api.guard(guard), fail_closed=fail_closed)
        translate = {"envoy-gateway": _envoy_gateway, "istio": _istio, "kgateway": _kgateway}[flavour]
        parts = translate({one["kind"]: one["spec"] for one in attachment.objects}, routes, processor)
        patterns = attachment.route_patterns
    parts["filters"] = [*before, *parts["filters"], *after]
    address = Address("127.0.0.1", free_port())
    return Foreign(_bootstrap(address, [Address.parse(one) for one in upstreams], **parts), address, patterns)


def body_router(header):
    """Puts the body's model in a header and has the route chosen again, as Envoy AI Gateway does."""
    script = f"""function envoy_on_request(request)
      local body = request:body()
      local model = body and body:getBytes(0, body:length()):match('"model": ?"([^"]*)"')
      if model then request:headers():replace("{header}", model) end
    end"""
    return extension("body-router", "filters.http.lua.v3.Lua", default_source_code={"inline_string": script})


@contextmanager
def serving(foreign):
    """Yields the base URL."""
    with tempfile.TemporaryDirectory(prefix="foreign-envoy-") as folder:
        config = Path(folder, "envoy.json")
        config.write_text(json.dumps(foreign.config))
        command = [find_envoy(), "-c", config, "--concurrency", 1, "--disable-hot-restart", "--log-level", "warn"]
        with running(command, Path(folder, "log")) as envoy:
            envoy.wait_until(lambda: socket.create_connection(foreign.address).close() or True, "Envoy to listen")
            yield f"http://{foreign.address}"


def _envoy_gateway(specs, routes, processor):
    policy = specs["EnvoyExtensionPolicy"]
    (settings,) = policy["extProc"]
    mode, name = settings["processingMode"], "envoy.filters.http.ext_proc/envoyextensionpolicy/extproc/0"
    ext_proc = extension(
        name,
        _EXT_PROC,
        grpc_service={"envoy_grpc": {"cluster_name": "processor"}, "timeout": "10s"},
        failure_mode_allow=settings["failOpen"],
        message_timeout=settings["messageTimeout"],
        allow_mode_override=mode["allowModeOverride"],
        processing_mode={f"{way}_body_mode": mode[way]["body"].upper() for way in ("request", "response")},
        request_attributes=mode["request"]["attributes"],
        response_attributes=mode["response"]["attributes"],
    )
    enabled = {name: typed("envoy.config.route.v3.FilterConfig", config={})}
    return {
        "filters": [ext_proc | {"disabled": True}],
        "routes": [
            _route(one, "httproute/{namespace}/{name}/rule/0/match/0/*", "15s") | _if_targeted(one, policy, enabled)
            for one in routes
        ],
        "cluster": _cluster("processor", [processor], http2=True),
        "buffer_bytes": 32 << 20,  # From the ClientTrafficPolicy without which we do not attach.
    }


def _kgateway(specs, routes, processor):
    settings, name = specs["GatewayExtension"]["extProc"], "ext_proc/inferenceguard"
    ext_proc = extension(
        "envoy.filters.http.ext_proc",
        _EXT_PROC,
        grpc_service={"envoy_grpc": {"cluster_name": "processor"}},
        failure_mode_allow=settings["failOpen"],
        allow_mode_override=settings["allowProcessingModeOverride"],
        **{
            key: settings[key] for key in ("processingMode", "messageTimeout", "maxMessageTimeout", "requestAttributes")
        },
    )
    # kgateway runs ext_proc inside a composite filter, so that a route can switch off every provider at once.
    action = extension("composite-action", "filters.http.composite.v3.ExecuteFilterAction", typed_config=ext_proc)
    composite = extension(
        name,
        "common.matching.v3.ExtensionWithMatcher",
        extension_config=extension("composite_ext_proc", "filters.http.composite.v3.Composite"),
        xds_matcher={"on_no_match": {"action": action}},
    )
    enabled = {name: typed("filters.http.ext_proc.v3.ExtProcPerRoute", overrides={})}
    return {
        "filters": [composite | {"disabled": True}],
        "routes": [
            _route(one, f"listener~80~*-route-{index}-httproute-{{name}}-{{namespace}}-0-0-matcher-0", "15s")
            | _if_targeted(one, specs["TrafficPolicy"], enabled)
            for index, one in enumerate(routes)
        ],
        "cluster": _cluster("processor", [processor], http2=True),
    }


def _istio(specs, routes, processor):
    insertion, *merges = specs["EnvoyFilter"]["configPatches"]
    assert insertion["match"]["listener"]["filterChain"]["filter"]["subFilter"]["name"] == _ROUTER["name"]
    merged = {one["match"]["routeConfiguration"]["vhost"]["route"]["name"]: one["patch"]["value"] for one in merges}
    plain = [_route(one, one["spec"]["rules"][0].get("name", "{namespace}.{name}.0"), "0s") for one in routes]
    service = api.PROCESSOR
    cluster_name = f"outbound|{service.port}||{service.name}.{service.namespace}.svc.cluster.local"
    return {
        "filters": [insertion["patch"]["value"]],
        "routes": [one | merged.get(one["name"], {}) for one in plain],
        "cluster": _cluster(cluster_name, [processor], http2=True),
    }


def _by_hand(snippet, routes):
    routes = [_route(one, "{name}", "15s") for one in routes]
    routes = [one | snippet["route"] if one["name"] == "llama" else one for one in routes]
    return {"filters": [snippet["http_filter"]], "routes": routes, "cluster": snippet["cluster"]}


def _route(route, name, default_timeout):
    (rule,) = route["spec"]["rules"]
    (match,) = rule["matches"]
    headers = [{"name": one["name"], "string_match": {"exact": one["value"]}} for one in match.get("headers", ())]
    for host in route["spec"].get("hostnames", ()):
        pattern = re.escape(host).replace(r"\*", ".+")
        headers.append({"name": ":authority", "string_match": {"safe_regex": {"regex": rf"(?i){pattern}(:\d+)?"}}})
    return {
        "name": name.format(**route["metadata"]),
        "match": {"prefix": match["path"]["value"], "headers": headers},
        "route": {"cluster": "engine", "timeout": rule.get("timeouts", {}).get("request", default_timeout)},
    }


def _if_targeted(route, policy, filter_config):
    targeted = api.target("HTTPRoute", route["metadata"]["name"]) in policy["targetRefs"]
    return {"typed_per_filter_config": filter_config} if targeted else {}


def _cluster(name, addresses, http2=False):
    endpoints = [{"endpoint": {"address": socket_address(address)}} for address in addresses]
    cluster = {"name": name, "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": endpoints}]}}
    options = typed("upstreams.http.v3.HttpProtocolOptions", explicit_http_config={"http2_protocol_options": {}})
    protocol = {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": options}
    return cluster | ({"typed_extension_protocol_options": protocol} if http2 else {})


def _bootstrap(address, upstreams, filters, routes, cluster, buffer_bytes=1 << 20):
    manager = extension(
        "envoy.filters.network.http_connection_manager",
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="http",
        use_remote_address=True,
        normalize_path=True,
        http_filters=[*filters, _ROUTER],
        route_config={"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": routes}]},
    )
    listener = {
        "address": socket_address(address),
        "per_connection_buffer_limit_bytes": buffer_bytes,
        "filter_chains": [{"filters": [manager]}],
    }
    return {"static_resources": {"listeners": [listener], "clusters": [cluster, _cluster("engine", upstreams)]}}


def add_grpc_cluster(foreign, name, address):
    foreign.config["static_resources"]["clusters"].append(_cluster(name, [Address.parse(address)], http2=True))
