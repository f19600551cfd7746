"""A guard under the real istiod, through one Gateway's life, in order.

Traffic passes an Envoy that gets all of its config from istiod, as the Gateway's pod does.
"""

import json
import shlex
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from inferenceguard_filters.contract import wire
from rigs import cases
from rigs import gateway_api as api
from rigs.apiserver import api_server
from rigs.certificates import Authority
from rigs.client import CHAT, ask, question
from rigs.engine import GOOD_TOKENS, chat_reply, chat_stream, json_reply
from rigs.foreign_envoy import ISTIO_RECORDING, UNGUARDED_PREFIX, body_router, istio_patches
from rigs.gateway_crds import holds
from rigs.install import NAMESPACE
from rigs.istio import DRAIN_SECONDS, ENVOY, install_istio, istiod, its_envoy
from rigs.llm_d import real_picker
from rigs.manifests import condition, endpoint_slice, pod, service, status_when
from rigs.pools import pool
from rigs.private_network import private_network
from rigs.processes import wait_until
from rigs.real_gateway import (
    CASES,
    JUDGED,
    PROCESSORS,
    UNJUDGED,
    assert_as_recorded,
    by_user,
    llama,
    new,
    open_gateway,
    processors_endpoints,
    route,
    team_with_a_model,
)
from rigs.steady import steady_requests

CONTROLLER = "example.com/renamed"
MODEL = "x-gateway-model-name"
PICKED = "x-went-into-resp-headers"
"""llm-d's picker marks each answer that has passed through it."""
URL, fate, attach, open_stream = ENVOY.url, ENVOY.fate, ENVOY.attach, ENVOY.open_stream

pytestmark = pytest.mark.timeout(900)


def theirs(kind, name, **spec):
    return new(api.thing("networking.istio.io/v1alpha3", kind, f"edge/{name}", spec))


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    settings = {"PILOT_GATEWAY_API_CONTROLLER_NAME": CONTROLLER, "ENABLE_GATEWAY_API_INFERENCE_EXTENSION": "true"}
    with private_network(), api_server() as cluster, ExitStack() as stack:
        install_istio(cluster, folder("charts"), **settings)
        controller = stack.enter_context(istiod(cluster, folder("istiod")))
        install = stack.enter_context(team_with_a_model(cluster, folder("install")))
        gateway_class, gateway = open_gateway()
        gateway_class["spec"] = {"controllerName": CONTROLLER}
        routes = route("llama", api.rule()), route("other", api.rule(path=UNGUARDED_PREFIX))
        cluster.apply(gateway_class, gateway, *routes)
        with its_envoy(cluster, folder("envoy")) as install.their_envoy:
            wait_until(lambda: ask(URL, question()).status == 200, "the team's own route to work", 180)
            install.istiod = controller
            yield install
        assert "ACK ERROR" not in controller.output(), "Envoy has refused some config"


@pytest.fixture
def engine(install):
    install.engine.play(by_user)
    return install.engine


@pytest.fixture
def cluster(install):
    return install.cluster


def made_here(cluster):
    return cluster.get("envoyfilters", "--all-namespaces", "--selector=app.kubernetes.io/managed-by=inferenceguard")


def detach(cluster):
    cluster.kubectl("delete", "ig", "--all", "--namespace=team")
    wait_until(lambda: not ENVOY.listener_has("inferenceguard"), "the filter to go")


def test_a_renamed_controller_is_refused_until_its_class_is_labelled(cluster, engine):
    cluster.apply(llama())
    status = status_when(cluster, "team", "llama", 120, Accepted="Invalid")
    assert "label GatewayClass edge with inferenceguard.io/implementation" in condition(status, "Accepted")["message"]
    assert (made_here(cluster), fate()) == ([], UNJUDGED)
    detach(cluster)
    cluster.kubectl("label", "gatewayclass", "edge", "inferenceguard.io/implementation=istio")


def test_attaching_fails_no_request_and_guards_only_the_target(cluster, engine):
    with steady_requests(URL, pause=0.01), open_stream(engine):
        attach(cluster, llama())
    assert fate(UNGUARDED_PREFIX) == UNJUDGED


def test_the_quick_tests_run_on_what_the_controller_makes(cluster):
    (envoy_filter,) = made_here(cluster)
    assert holds(envoy_filter["spec"]["configPatches"], istio_patches())
    config = {"patches": istio_patches(), **ENVOY.config_in_force()}
    wanted = ("llama.team", PROCESSORS)
    config["clusters"] = {name: one for name, one in config["clusters"].items() if any(key in name for key in wanted)}
    assert_as_recorded(config, ISTIO_RECORDING)


def lets_the_gateway_in(cluster):
    labels = cluster.get("pod", "gateway-0", namespace="edge")["metadata"]["labels"]
    rule = cluster.get("networkpolicy", PROCESSORS, namespace=NAMESPACE)["spec"]["ingress"][0]
    return any(peer["podSelector"]["matchLabels"].items() <= labels.items() for peer in rule.get("from", ()))


def test_port_9003_is_open_to_the_gateways_pods(cluster):
    assert lets_the_gateway_in(cluster)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(engine, case):
    cases.play(case, URL, engine, retries=False)


def test_large_requests_and_answers_pass_whole(engine):
    engine.play(reply := chat_reply("".join(f" word{number}" for number in range(300_000))))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * (8 << 20)}}
    assert ask(URL, request := question([image])).body == reply.body
    assert engine.received[0].json == request


def test_a_slow_first_token_outlives_the_timeout_for_a_message(engine):
    engine.play(reply := chat_stream([lambda: time.sleep(wire.MESSAGE_TIMEOUT_SECONDS + 2), *GOOD_TOKENS]))
    assert ask(URL, question(stream=True), timeout=120).body == reply.body


def kserve(name):
    """Every model has the same rule names, under a path of its own and for its name in a header."""
    rewrite = {"type": "URLRewrite", "urlRewrite": {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": CHAT}}}
    by_path = api.rule("v1-chat-completions-path", f"/team/{name}{CHAT}", filters=[rewrite])
    return route(name, by_path, api.rule("v1-model-routing", CHAT, headers={MODEL: name}))


def test_a_second_model_with_the_same_rule_names_is_left_alone_and_replaces_no_listener(cluster, engine):
    listener = ENVOY.config_in_force()["listener"]
    cluster.apply(kserve("a"))
    attach(cluster, llama("a"), "/team/a")
    with steady_requests(URL), open_stream(engine, "/team/a"):
        cluster.apply(kserve("b"))
        wait_until(lambda: "not_matcher" in json.dumps(ENVOY.config_in_force()["routes"]), "the namesake to be known")
    assert [fate(prefix) for prefix in ("/team/a", "/team/b", "")] == [JUDGED, UNJUDGED, UNJUDGED]
    assert engine.received[-2].path == CHAT, "b's own rule took its request"
    assert ENVOY.config_in_force()["listener"] == listener


def test_the_route_that_the_body_chooses_decides_which_guard_applies(cluster, engine):
    place = {"filterChain": {"filter": {"name": "envoy.filters.network.http_connection_manager"}}}
    place["filterChain"]["filter"]["subFilter"] = {"name": "envoy.filters.http.router"}
    patch = {"operation": "INSERT_BEFORE", "value": body_router(MODEL)}
    patches = [{"applyTo": "HTTP_FILTER", "match": {"context": "GATEWAY", "listener": place}, "patch": patch}]
    cluster.apply(theirs("EnvoyFilter", "body-router", configPatches=patches))
    wait_until(lambda: fate(model="a") == JUDGED, "the body's model to count")
    assert [fate(model=model) for model in ("b", "c")] == [UNJUDGED, UNJUDGED]

    attach(cluster, llama("b", name="second", budget={"maxOutputTokens": 50}), "/team/b")
    codes = [ask(URL, question(model=model, max_tokens=51)).code for model in "abc"]
    assert codes == [None, "max_tokens_exceeded", None]
    cluster.kubectl("delete", "envoyfilter", "body-router", "--namespace=edge")
    cluster.kubectl("delete", "ig", "second", "--namespace=team")
    wait_until(lambda: fate("/team/b") == UNJUDGED, "the second guard to leave")


def test_a_pool_that_does_not_exist_yet_leaves_the_other_targets_guarded(cluster, engine):
    """Istio has a filter for pickers only once the Gateway has a pool."""
    to_pool = api.rule(path="/pool", backend="InferencePool")
    to_pool["backendRefs"][0]["group"] = "inference.networking.k8s.io"
    cluster.apply(route("pool", to_pool))
    wait_until(lambda: "status" in cluster.get("httproute", "pool", namespace="team"), "the route's status")
    attach(cluster, llama("llama", "pool"))
    wait_until(lambda: json.dumps(ENVOY.config_in_force()["routes"]).count("PerRoute") == 2, "both targets")
    assert fate() == JUDGED


def test_beside_the_picker_of_a_pool_answers_are_judged_and_arrive_whole(cluster, engine):
    def through_pool(**fields):
        return ask(URL, question(**fields), f"/pool{CHAT}")

    with real_picker([f"192.0.2.1:{engine.server_port}"], flags=["--secure-serving=false"]) as picker:
        endpoints = endpoint_slice("team", "epp", "epp", picker.address.port, ["epp"])
        endpoints["ports"][0]["name"] = "grpc"
        cluster.apply(service("team", "epp", ports=[{"name": "grpc", "port": 9002}]), pod("team", "epp"), endpoints)
        cluster.apply(pool("team", "llama", [engine.server_port], "epp"))
        selector = "--selector=istio.io/inferencepool-name=llama"
        (shadow,) = wait_until(lambda: cluster.get("services", selector, namespace="team"), "the pool's Service")
        endpoints = endpoint_slice("team", "pool", shadow["metadata"]["name"], engine.server_port, ["llama-0"])
        endpoints["ports"][0]["name"] = shadow["spec"]["ports"][0]["name"]
        cluster.apply(endpoints)
        wait_until(lambda: (seen := through_pool()).status == 200 and PICKED in seen.headers, "the picker's choice")

        (manager,) = ENVOY.config_in_force()["listener"]["filter_chains"][0]["filters"]
        names = [one["name"] for one in manager["typed_config"]["http_filters"]]
        assert [name for name in names if "ext_proc" in name or "inferenceguard" in name] == names[:2]
        assert (names[0], fate("/pool"), fate()) == ("inferenceguard.team.llama", JUDGED, JUDGED)
        for reply in (chat_stream(GOOD_TOKENS), json_reply({"error": {"message": "The prompt is too long."}}, 400)):
            engine.play(reply)
            with ThreadPoolExecutor(8) as callers:
                seen = Counter(callers.map(lambda _: through_pool(stream=True).body, range(200)))
            assert seen == {reply.body: 200}
        cluster.kubectl("delete", "httproute/pool", "inferencepool/llama", "--namespace=team")


@pytest.mark.parametrize(("policy", "status"), [("FailOpen", UNJUDGED), ("FailClosed", 500)])
def test_with_no_processor_the_failure_policy_decides(install, cluster, engine, policy, status):
    wait_until(lambda: not ENVOY.listener_has('"cluster_name": "dummy"'), "the filter for pickers to go")
    attach(cluster, llama(failurePolicy=policy))
    cluster.apply(processors_endpoints(install, pods=()))
    wait_until(lambda: fate() == status, "the gateway to see that")
    assert fate(UNGUARDED_PREFIX) == UNJUDGED
    cluster.apply(processors_endpoints(install))
    attach(cluster, llama(failurePolicy=policy))


@pytest.mark.parametrize("leave", [("delete",), ("patch", "--type=merge", '--patch={"spec":{"targetRefs":null}}')])
def test_a_guard_that_is_deleted_or_left_with_no_target_fails_no_answer(cluster, engine, leave):
    attach(cluster, llama())
    with steady_requests(URL, pause=0.01), open_stream(engine):
        cluster.kubectl(*leave, "ig", "llama", "--namespace=team")
        wait_until(lambda: fate() == UNJUDGED, "new requests to pass")
        wait_until(lambda: not ENVOY.listener_has("inferenceguard"), "its filter to go")


def test_after_a_detach_a_stream_has_all_of_the_gateways_drain_and_no_more(cluster, engine):
    """Envoy then closes what is left on the replaced listener. That is so for attaching too."""
    attach(cluster, llama())
    pieces = []
    words = ((lambda: time.sleep(0.5), f" word{number}") for number in range(600))
    engine.play(chat_stream([*GOOD_TOKENS, *(step for word in words for step in word)]))
    with ThreadPoolExecutor(1) as caller:
        asking = caller.submit(ask, URL, question(stream=True), on_piece=lambda _: pieces.append(time.monotonic()))
        wait_until(lambda: pieces, "the stream to begin")
        left = time.monotonic()
        detach(cluster)
        wait_until(lambda: not lets_the_gateway_in(cluster), "port 9003 to close", 180)
        closed = time.monotonic()
    assert asking.result().cut
    assert left + DRAIN_SECONDS - 5 < pieces[-1] < closed
    assert made_here(cluster) == []


def stop(program):
    program.process.kill()
    program.process.wait(60)


def test_a_gateway_that_knows_only_the_services_it_uses_fails_no_answer_either(install, cluster, engine, tmp_path):
    def knows_processors():
        return any(PROCESSORS in name for name in ENVOY.config_in_force()["clusters"])

    stop(install.istiod)
    install.istiod = install.stack.enter_context(istiod(cluster, tmp_path, PILOT_FILTER_GATEWAY_CLUSTER_CONFIG="true"))
    wait_until(lambda: not knows_processors(), "the gateway to lose them")
    with steady_requests(URL, pause=0.01):
        attach(cluster, llama())
        with open_stream(engine):
            detach(cluster)
        wait_until(lambda: not knows_processors(), "the gateway to lose them again", 120)


def test_the_manuals_recipe_for_mutual_tls_works_and_needs_its_role(install, cluster, engine, tmp_path):
    attach(cluster, llama())
    authority, host = Authority(tmp_path), f"{PROCESSORS}.{NAMESPACE}.svc"
    authority.issue("tls", hosts=[host])
    authority.issue("gateway")
    stop(install.processor)
    install.start_processor(install.operators[0], "192.0.2.1", f"--attached-tls-folder={tmp_path}")
    files = {"ca.crt": "ca.crt", "tls.crt": "gateway.crt", "tls.key": "gateway.key"}
    secret = [f"--from-file={key}={tmp_path / name}" for key, name in files.items()]
    cluster.kubectl("create", "secret", "generic", "to-processors", "--namespace=edge", *secret)
    tls = {"mode": "MUTUAL", "credentialName": "to-processors"}
    cluster.apply(theirs("DestinationRule", "processors", host=f"{host}.cluster.local", trafficPolicy={"tls": tls}))
    wait_until(lambda: "unauthorized certificates to-processors" in install.istiod.output(), "istiod's refusal")

    assert fate() == 500

    manual = (Path(__file__).parents[2] / "docs" / "security.md").read_text()
    for line in (line for line in manual.splitlines() if "read-secrets" in line):
        cluster.kubectl(*shlex.split(line.replace("main-istio", "main-edge"))[1:])

    def is_served():
        """Istio remembers a refusal for a minute, and looks again only when the Secret changes."""
        cluster.kubectl("annotate", "--overwrite", "--namespace=edge", "secret/to-processors", f"at={time.time()}")
        time.sleep(3)
        return fate() == JUDGED

    wait_until(is_served, "the gateway to get its certificate", 150)
    engine.play(reply := chat_stream(GOOD_TOKENS))
    assert ask(URL, question(stream=True)).body == reply.body
