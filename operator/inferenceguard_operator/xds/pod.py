"""The files that Envoy starts from in a gateway pod. The chart holds a generated copy."""

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.xds.bootstrap import bootstrap
from inferenceguard_operator.xds.clusters import PROCESSORS, load_assignment
from inferenceguard_operator.xds.filters import ROUTER
from inferenceguard_operator.xds.protos import extension, socket_address, typed

_IDENTITY, _AUTHORITY = "identity", "authority"


def files(operator: Address, admin: Address, probes: Address, config_folder: str, tls_folder: str) -> dict[str, Json]:
    """By name within `config_folder`. Certificates are named through files so that Envoy reloads renewed ones."""
    config = bootstrap(socket_address(operator), socket_address(admin))
    (control_plane,) = config["static_resources"]["clusters"]
    admin_cluster = {"name": "admin", "load_assignment": load_assignment("admin", [socket_address(admin)])}
    config["static_resources"] = {
        "clusters": [_over_the_network(control_plane, operator.host, config_folder), admin_cluster],
        "listeners": [_probe_listener(probes)],
    }
    config["dynamic_resources"]["ads_config"]["grpc_services"][0]["envoy_grpc"]["retry_policy"] = {
        "retry_back_off": {"base_interval": "0.2s", "max_interval": "2s"}
    }
    watched = {"watched_directory": {"path": tls_folder}}
    crt, key, ca = ({"filename": f"{tls_folder}/{name}"} for name in ("tls.crt", "tls.key", "ca.crt"))
    return {
        "envoy.json": config,
        f"{_IDENTITY}.json": _secret(
            _IDENTITY, tls_certificate={"certificate_chain": crt, "private_key": key} | watched
        ),
        f"{_AUTHORITY}.json": _secret(_AUTHORITY, validation_context={"trusted_ca": ca} | watched),
    }


def _secret(name: str, **content: Json) -> Json:
    return {"resources": [typed("transport_sockets.tls.v3.Secret", **content) | {"name": name}]}


def _over_the_network(cluster: Json, host: str, folder: str) -> Json:
    identity, authority = (
        {"name": name, "sds_config": {"path_config_source": {"path": f"{folder}/{name}.json"}}}
        for name in (_IDENTITY, _AUTHORITY)
    )
    expected = {"match_typed_subject_alt_names": [{"san_type": "DNS", "matcher": {"exact": host}}]}
    context = {
        "alpn_protocols": ["h2"],
        "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
        "tls_certificate_sds_secret_configs": [identity],
        "combined_validation_context": {
            "default_validation_context": expected,
            "validation_context_sds_secret_config": authority,
        },
    }
    (options,) = cluster["typed_extension_protocol_options"].values()
    keepalive = {"connection_keepalive": {"interval": "10s", "timeout": "10s"}}
    options["explicit_http_config"] = {"http2_protocol_options": keepalive}
    tls = "transport_sockets.tls.v3.UpstreamTlsContext"
    return cluster | {
        "type": "STRICT_DNS",
        "dns_lookup_family": "V4_PREFERRED",
        "connect_timeout": "3s",
        "transport_socket": extension("envoy.transport_sockets.tls", tls, sni=host, common_tls_context=context),
    }


def _probe_listener(address: Address) -> Json:
    """Envoy opens it only once it has its first config. Nothing else of the admin API is reachable through it."""
    judging = extension(
        "envoy.filters.http.health_check",
        "filters.http.health_check.v3.HealthCheck",
        pass_through_mode=False,
        headers=[{"name": ":path", "string_match": {"exact": "/judging"}}],
        cluster_min_healthy_percentages={PROCESSORS: {"value": 1}},
    )
    reads = [{"name": ":method", "string_match": {"exact": "GET"}}]
    routes = [
        {"match": {"path": path, "headers": reads}, "route": {"cluster": "admin"}}
        for path in ("/ready", "/stats/prometheus")
    ]
    manager = extension(
        "envoy.filters.network.http_connection_manager",
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="probes",
        route_config={"virtual_hosts": [{"name": "probes", "domains": ["*"], "routes": routes}]},
        http_filters=[judging, ROUTER],
    )
    listener = {"name": "probes", "address": socket_address(address), "filter_chains": [{"filters": [manager]}]}
    return listener | {"bypass_overload_manager": True}
