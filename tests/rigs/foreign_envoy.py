"""Real Envoy, configured as each gateway translates our objects. No gateway's controller runs.

The listeners, routes and clusters of Envoy Gateway and Istio are those that they really made, as tests/controllers
recorded them. For kgateway 48460f7 (pkg/kgateway), we follow the source, and model only what bears on the filter: route
names, filter settings, buffers and timeouts.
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
from inferenceguard_operator.attach import ProcessorService, envoy_snippet
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.xds.protos import extension, socket_address, typed
from rigs import gateway_api as api
from rigs.processes import free_port, running

FLAVOURS = (*api.CONTROLLERS, "by-hand")
UNGUARDED_PREFIX = "/unguarded"
"""A second route to the same replicas, which the guard does not target."""
RECORDING = Path(__file__).parents[1] / "data" / "gateways" / "envoy-gateway.json"
ISTIO_RECORDING = RECORDING.with_name("istio.json")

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
    """The recording has a route with a guard that fails closed, and a route with none. Each of ours copies one."""
    recorded, policy = json.loads(RECORDING.read_text()), specs["EnvoyExtensionPolicy"]
    (settings,), (as_recorded,) = policy["extProc"], recorded["policy"]["extProc"]
    ours = {key: settings[key] for key in ("backendRefs", "failOpen")}
    assert settings == as_recorded | ours, "our policy has changed, so record its effect again with tests/controllers"
    listener, (host,) = recorded["listener"], recorded["routes"]["virtual_hosts"]
    (manager,) = listener["default_filter_chain"]["filters"]
    ext_proc, _ = manager["typed_config"]["http_filters"]
    ext_proc["typed_config"]["failure_mode_allow"] = settings["failOpen"]
    guarded, unguarded = sorted(host["routes"], key=lambda one: "typed_per_filter_config" not in one)

    def copy_for(route):
        is_targeted = api.target("HTTPRoute", route["metadata"]["name"]) in policy["targetRefs"]
        like = guarded if is_targeted else unguarded
        own = _route(route, re.sub("/team/[^/]+/", "/{namespace}/{name}/", like["name"]), "15s")
        return like | own | {"route": like["route"] | own["route"]}

    processors = ext_proc["typed_config"]["grpc_service"]["envoy_grpc"]["cluster_name"]
    return {
        "filters": [ext_proc],
        "routes": list(map(copy_for, routes)),
        "cluster": _without_discovery(recorded["clusters"][processors]) | _cluster(processors, [processor]),
        "engine_settings": _without_discovery(recorded["clusters"][guarded["route"]["cluster"]]),
        "listener_settings": _without(listener, "default_filter_chain"),
        "http_settings": _without(manager["typed_config"], "@type", "rds", "access_log"),
    }


def _without_discovery(cluster):
    return _without(cluster, "type", "eds_cluster_config")


def _without(settings, *keys):
    return {key: value for key, value in settings.items() if key not in keys}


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


def istio_patches():
    """Those of the guard that was recorded."""
    service = ProcessorService("inferenceguard-processor", "inferenceguard", 9003)
    (envoy_filter,) = api.attached([*api.ready("istio"), api.route()], processor=service, fail_closed=True).objects
    return envoy_filter["spec"]["configPatches"]


def _istio(specs, routes, processor):
    """Istio passes our patches on as they are. All around them is from the recording, whose first route has none."""
    recorded, (insertion, *merges) = json.loads(ISTIO_RECORDING.read_text()), specs["EnvoyFilter"]["configPatches"]
    assert recorded["patches"] == istio_patches(), "our patches have changed, so record them with tests/controllers"
    assert insertion["match"] == recorded["patches"][0]["match"], "only the place before the router is recorded"
    listener, (host,) = recorded["listener"], recorded["routes"]["virtual_hosts"]
    (manager,) = listener["filter_chains"][0]["filters"]
    *its_own, _ours, _router = manager["typed_config"]["http_filters"]
    merged = {one["match"]["routeConfiguration"]["vhost"]["route"]["name"]: one["patch"]["value"] for one in merges}
    like = host["routes"][0]

    def copy_for(route):
        own = _route(route, route["spec"]["rules"][0].get("name", "{namespace}.{name}.0"), like["route"]["timeout"])
        return like | own | {"route": like["route"] | own["route"]} | merged.get(own["name"], {})

    service = api.PROCESSOR
    (processors,) = (one for name, one in recorded["clusters"].items() if name != like["route"]["cluster"])
    return {
        "filters": [*its_own, insertion["patch"]["value"]],
        "routes": list(map(copy_for, routes)),
        "cluster": _without_discovery(processors) | _cluster(f"outbound|{service.port}||{service.host}", [processor]),
        "engine_settings": _without_discovery(recorded["clusters"][like["route"]["cluster"]]),
        "listener_settings": _without(listener, "filter_chains"),
        "http_settings": _without(manager["typed_config"], "@type", "rds"),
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


def _bootstrap(
    address, upstreams, filters, routes, cluster, engine_settings=(), listener_settings=(), http_settings=()
):
    http = {"stat_prefix": "http", "use_remote_address": True, "normalize_path": True} | dict(http_settings)
    http["http_filters"] = [*filters, _ROUTER]
    http["route_config"] = {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": routes}]}
    manager = extension(
        "envoy.filters.network.http_connection_manager",
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        **http,
    )
    listener = dict(listener_settings) | {"address": socket_address(address), "filter_chains": [{"filters": [manager]}]}
    engine = dict(engine_settings) | _cluster("engine", upstreams)
    return {"static_resources": {"listeners": [listener], "clusters": [cluster, engine]}}


def add_grpc_cluster(foreign, name, address):
    foreign.config["static_resources"]["clusters"].append(_cluster(name, [Address.parse(address)], http2=True))
