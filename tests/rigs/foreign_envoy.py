"""Real Envoy, configured as each gateway translates our objects. No gateway's controller runs.

The listeners, routes and clusters of each gateway are those that it really made, as tests/controllers recorded them.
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
KGATEWAY_RECORDING = RECORDING.with_name("kgateway.json")

_RECORD_AGAIN = "our policy has changed, so record its effect again with tests/controllers"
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
    recorded, policy = json.loads(RECORDING.read_text()), specs["EnvoyExtensionPolicy"]
    (settings,), (as_recorded,) = policy["extProc"], recorded["policy"]["extProc"]
    assert settings == as_recorded | {key: settings[key] for key in ("backendRefs", "failOpen")}, _RECORD_AGAIN
    (manager,) = recorded["listener"]["default_filter_chain"]["filters"]
    ext_proc = manager["typed_config"]["http_filters"][0]["typed_config"]
    ext_proc["failure_mode_allow"] = settings["failOpen"]
    naming = "/team/[^/]+/", "/{namespace}/{name}/"
    return _switched_on_by_route(recorded, manager, ext_proc, naming, policy, routes, processor)


def _kgateway(specs, routes, processor):
    recorded, settings = json.loads(KGATEWAY_RECORDING.read_text()), specs["GatewayExtension"]["extProc"]
    as_recorded = recorded["policy"]["extProc"]
    assert settings == as_recorded | {key: settings[key] for key in ("grpcService", "failOpen")}, _RECORD_AGAIN
    (manager,) = recorded["listener"]["filter_chains"][0]["filters"]
    # It runs ext_proc inside a composite filter, so that a route can switch off every provider at once.
    _switch, composite, _router = manager["typed_config"]["http_filters"]
    (matcher,) = composite["typed_config"]["xds_matcher"]["matcher_list"]["matchers"]
    ext_proc = matcher["on_match"]["action"]["typed_config"]["typed_config"]["typed_config"]
    ext_proc["failure_mode_allow"] = settings["failOpen"]
    naming = "httproute-[a-z]+-team-", "httproute-{name}-{namespace}-"
    return _switched_on_by_route(recorded, manager, ext_proc, naming, specs["TrafficPolicy"], routes, processor)


def _switched_on_by_route(recorded, manager, ext_proc, naming, policy, routes, processor):
    """The recording has a route with a guard and a route with none. Each of ours copies one, renamed by `naming`."""
    (host,) = recorded["routes"]["virtual_hosts"]
    guarded, unguarded = sorted(host["routes"], key=lambda one: "typed_per_filter_config" not in one)

    def copy_for(route):
        is_targeted = api.target("HTTPRoute", route["metadata"]["name"]) in policy["targetRefs"]
        like = guarded if is_targeted else unguarded
        own = _route(route, re.sub(*naming, like["name"]), "15s")
        return like | own | {"route": like["route"] | own["route"]}

    processors = ext_proc["grpc_service"]["envoy_grpc"]["cluster_name"]
    return {
        "filters": manager["typed_config"]["http_filters"][:-1],
        "routes": list(map(copy_for, routes)),
        "cluster": _without_discovery(recorded["clusters"][processors]) | _cluster(processors, [processor]),
        "engine_settings": _without_discovery(recorded["clusters"][guarded["route"]["cluster"]]),
        "listener_settings": _without(recorded["listener"], "default_filter_chain", "filter_chains"),
        "http_settings": _without(manager["typed_config"], "@type", "rds", "access_log"),
    }


def _without_discovery(cluster):
    return _without(cluster, "type", "eds_cluster_config")


def _without(settings, *keys):
    return {key: value for key, value in settings.items() if key not in keys}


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


def _cluster(name, addresses, http2=False):
    endpoints = [{"endpoint": {"address": socket_address(address)}} for address in addresses]
    locality = {"lb_endpoints": endpoints, "load_balancing_weight": 1}  # A gateway may balance by locality.
    cluster = {"name": name, "load_assignment": {"cluster_name": name, "endpoints": [locality]}}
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
