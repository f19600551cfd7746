"""A guard under the real kgateway controller, through one Gateway's life, in order.

The operator has the chart's own RBAC. Traffic passes an Envoy that gets all of its config from that controller.
"""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from rigs import cases
from rigs import gateway_api as api
from rigs.apiserver import api_server
from rigs.client import CHAT, ask, question
from rigs.engine import GOOD_TOKENS, chat_reply, chat_stream
from rigs.foreign_envoy import KGATEWAY_RECORDING, UNGUARDED_PREFIX
from rigs.gateway_crds import holds
from rigs.install import NAMESPACE
from rigs.kgateway import ENVOY, its_envoy, kgateway_controller
from rigs.kgateway import NAMESPACE as CONTROLLERS_NAMESPACE
from rigs.manifests import condition, status_when
from rigs.picker import Choice, Picker
from rigs.private_network import private_network
from rigs.processes import wait_until
from rigs.real_gateway import (
    CASES,
    JUDGED,
    NO_TIMEOUT,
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

GROUP = "gateway.kgateway.dev"
ENVOYS_LIMIT = 1024

pytestmark = pytest.mark.timeout(900)


def theirs(kind, key, **spec):
    return new(api.thing(f"{GROUP}/v1alpha1", kind, key, spec))


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    with (
        private_network(),
        api_server() as cluster,
        kgateway_controller(cluster, folder("controller")),
        team_with_a_model(cluster, folder("install")) as install,
    ):
        _, main = open_gateway()
        main["spec"]["gatewayClassName"] = "kgateway"
        routes = route("llama", api.rule(timeouts=NO_TIMEOUT)), route("other", api.rule(path=UNGUARDED_PREFIX))
        cluster.apply(main, *routes)
        with its_envoy(cluster, folder("envoy")):
            wait_until(lambda: ask(ENVOY.url, question()).status == 200, "the team's own route to work", 180)
            yield install


@pytest.fixture
def cluster(install):
    return install.cluster


@pytest.fixture
def engine(install):
    install.engine.play(by_user)
    return install.engine


def limits(cluster):
    return condition(status_when(cluster, "team", "llama")["ancestors"][0], "Limited")["message"]


def made_here(cluster):
    kinds = "trafficpolicies,gatewayextensions,referencegrants"
    return cluster.get(kinds, "--all-namespaces", "--selector=app.kubernetes.io/managed-by=inferenceguard")


def test_attaching_fails_no_request_cuts_no_stream_and_guards_only_the_target(cluster, engine):
    assert ENVOY.fate() == UNJUDGED
    with steady_requests(ENVOY.url, pause=0.01), ENVOY.open_stream(engine):
        ENVOY.attach(cluster, llama())
    assert ENVOY.fate(UNGUARDED_PREFIX) == UNJUDGED

    def verdicts():
        (policy,) = cluster.get("trafficpolicies", namespace="team")
        return [condition(one, "Attached").get("status") for one in policy.get("status", {}).get("ancestors", ())]

    wait_until(lambda: verdicts() == ["True"], "the gateway to say that the policy is attached")


def test_the_quick_tests_run_on_what_the_controller_makes(cluster):
    *_, extension, _ = api.attached([*api.ready("kgateway"), api.route()], fail_closed=True).objects
    (made,) = cluster.get("gatewayextensions", namespace="team")
    extension["spec"]["extProc"]["grpcService"] = made["spec"]["extProc"]["grpcService"]
    assert holds(made["spec"], extension["spec"])
    config = {"policy": extension["spec"], **ENVOY.config_in_force()}
    config["clusters"] = {
        name: one for name, one in config["clusters"].items() if PROCESSORS in name or "_llama_" in name
    }
    assert_as_recorded(config, KGATEWAY_RECORDING)


def test_port_9003_is_open_to_the_gateways_pods(cluster):
    labels = cluster.get("deployment", "main", namespace="edge")["spec"]["template"]["metadata"]["labels"]
    rule = cluster.get("networkpolicy", PROCESSORS, namespace=NAMESPACE)["spec"]["ingress"][0]
    assert any(peer["podSelector"]["matchLabels"].items() <= labels.items() for peer in rule["from"])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(engine, case):
    cases.play(case, ENVOY.url, engine, retries=False)


def test_large_requests_and_answers_pass_whole_once_the_buffer_is_raised_as_advised(cluster, engine):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * (8 << 20)}}
    assert ask(ENVOY.url, request := question([image])).status == 413
    assert "A request over 1 MiB gets a 413" in limits(cluster)
    buffer = {"perConnectionBufferLimitBytes": 32 << 20}
    cluster.apply(theirs("ListenerPolicy", "edge/buffers", targetRefs=[api.target("Gateway", "main")], default=buffer))
    wait_until(lambda: ENVOY.listener_has(str(32 << 20)) and "413" not in limits(cluster), "the larger buffer")
    engine.play(reply := chat_reply("".join(f" word{number}" for number in range(300_000))))
    assert ask(ENVOY.url, request).body == reply.body
    assert engine.received[0].json == request


def test_a_stream_outlives_the_gateways_deadlines_and_a_change_of_the_filter(cluster, engine):
    """The gateway gives a route 15 s. A listener that it has replaced keeps its streams for Envoy's 10 minutes."""
    with steady_requests(ENVOY.url), ENVOY.open_stream(engine):
        ENVOY.attach(cluster, llama(failurePolicy="FailOpen"))
        ENVOY.attach(cluster, llama())
        time.sleep(17)


def test_a_second_guard_takes_named_rules_and_follows_a_rewrite(cluster, engine):
    rewrite = {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/v1"}}
    ours = api.rule("ours", "/ours", filters=[{"type": "URLRewrite", "urlRewrite": rewrite}])
    more = api.rule("more", "/more")
    more["matches"].append({"path": {"type": "PathPrefix", "value": "/also"}})
    cluster.apply(route("shared", api.rule("theirs", "/theirs"), ours, more))
    ENVOY.attach(cluster, llama("shared#ours", "shared#more", name="second", budget={"maxOutputTokens": 50}), "/ours")
    assert (ENVOY.fate("/theirs"), ENVOY.fate("/also"), ENVOY.fate()) == (UNJUDGED, JUDGED, JUDGED)
    codes = [ask(ENVOY.url, question(max_tokens=51), path).code for path in ("/ours/chat/completions", CHAT)]
    assert codes == ["max_tokens_exceeded", None]
    cluster.kubectl("delete", "ig", "second", "--namespace=team")
    wait_until(lambda: ENVOY.fate("/ours") == UNJUDGED, "the second guard to leave")


def statuses_of_open_streams(engine, count):
    """Each is held after its first tokens until all have begun or failed."""
    go_on, statuses = threading.Event(), Counter()
    engine.play(reply := chat_stream([*GOOD_TOKENS, lambda: go_on.wait(600), " Yes."]))
    room = threading.Semaphore(8)  # A flood would be shed.

    def call():
        release = [room.release]
        seen = ask(ENVOY.url, question(stream=True), on_piece=lambda _: release and release.pop()(), timeout=600)
        if release:
            room.release()
        return seen.status if seen.status != 200 or seen.body == reply.body else "damaged"

    with ThreadPoolExecutor(count) as pool:
        try:
            calls = [pool.submit(call) for _ in range(count) if room.acquire(timeout=120)]
            assert all(room.acquire(timeout=120) for _ in range(8))
        finally:
            go_on.set()
    statuses.update(one.result() for one in calls)
    return statuses


def test_the_charts_policy_lifts_the_limit_on_open_requests(cluster, engine):
    """The model's own Service has the same limit, which is its team's to lift."""

    def limit(service):
        (found,) = (one for name, one in ENVOY.config_in_force()["clusters"].items() if f"_{service}_" in name)
        return found.get("circuit_breakers")

    breakers = dict.fromkeys(("maxConnections", "maxPendingRequests", "maxRequests"), 2 * ENVOYS_LIMIT)
    service = {"group": "", "kind": "Service", "name": "llama"}
    cluster.apply(theirs("BackendConfigPolicy", "team/llama", targetRefs=[service], circuitBreakers=breakers))
    wait_until(lambda: limit("llama"), "the team's policy")
    assert "1,024" not in limits(cluster)
    assert statuses_of_open_streams(engine, ENVOYS_LIMIT + 50) == {200: ENVOYS_LIMIT + 50}

    charts = cluster.get("backendconfigpolicy", PROCESSORS, namespace=NAMESPACE)
    cluster.kubectl("delete", "backendconfigpolicy", PROCESSORS, "--namespace", NAMESPACE)
    wait_until(lambda: not limit(PROCESSORS) and "1,024" in limits(cluster), "the chart's policy to go")
    assert statuses_of_open_streams(engine, ENVOYS_LIMIT + 50) == {200: ENVOYS_LIMIT, 500: 50}
    cluster.apply(theirs("BackendConfigPolicy", f"{NAMESPACE}/{PROCESSORS}", **charts["spec"]))
    wait_until(lambda: limit(PROCESSORS), "the chart's policy to return")


def test_a_rule_that_is_chosen_by_the_bodys_model_is_refused_since_it_would_pass_the_guard_by(cluster, engine):
    """A processor on the route `by-body` sets the header. The guard on `llama` is none of its business."""
    header, prefix = "x-gateway-model-name", "/by-body"
    mark = {"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": [{"name": "x-route", "value": "model"}]}}
    modes = {"requestBodyMode": "FULL_DUPLEX_STREAMED", "requestTrailerMode": "SEND", "responseHeaderMode": "SKIP"}

    def verdict(reason):
        return condition(status_when(cluster, "team", "second", Accepted=reason), "Accepted")["message"]

    with Picker(lambda asked: Choice(["any"], {header: asked.json["model"]})) as router:
        static = {"hosts": [{"host": "127.0.0.1", "port": router.port}], "appProtocol": "kubernetes.io/h2c"}
        service = {"backendRef": {"group": GROUP, "kind": "Backend", "name": "router"}}
        ext_proc = {"grpcService": service, "processingMode": modes, "messageTimeout": "30s"}
        policy = {"targetRefs": [api.target("HTTPRoute", "by-body")], "extProc": {"extensionRef": {"name": "router"}}}
        objects = (
            theirs("Backend", "team/router", static=static),
            theirs("GatewayExtension", "team/router", extProc=ext_proc),
            theirs("TrafficPolicy", "team/router", **policy),
            route("by-body", api.rule(path=prefix)),
            route("model", api.rule(path=prefix, headers={header: "demo"}, filters=[mark])),
        )
        cluster.apply(*objects)
        wait_until(lambda: ENVOY.fate(prefix) and "x-route" in engine.received[-1].headers, "routing by the model")

        cluster.apply(llama("model", name="second"))
        assert "those requests pass the guard by" in verdict("Invalid")
        wait_until(lambda: ENVOY.fate(prefix, {header: "demo"}) == JUDGED, "the guard to be on the model's rule")
        assert (ENVOY.fate(prefix), engine.received[-1].headers["x-route"]) == (UNJUDGED, "model")
        assert ENVOY.fate() == JUDGED

        cluster.apply(llama("by-body", "model", name="second"))
        assert "TrafficPolicy team/router also applies" in verdict("Conflicted")
        assert (ENVOY.fate(prefix), engine.received[-1].headers["x-route"]) == (UNJUDGED, "model")
        cluster.kubectl("delete", "ig", "second", "--namespace=team")
        cluster.kubectl("delete", "--namespace=team", *(f"{one['kind']}/{one['metadata']['name']}" for one in objects))


def test_the_status_says_when_a_global_policy_has_displaced_the_guard(cluster, engine):
    """Only the controller's settings tell that a namespace's policies reach other namespaces."""
    selector = {"group": api.GROUP, "kind": "HTTPRoute", "matchLabels": {"processed": "never"}}
    policy = theirs(
        "TrafficPolicy", f"{CONTROLLERS_NAMESPACE}/never", targetSelectors=[selector], extProc={"disable": {}}
    )
    policy["metadata"]["annotations"] = {"kgateway.dev/policy-weight": "1"}
    cluster.apply(policy)
    cluster.kubectl("label", "httproute", "llama", "--namespace=team", "processed=never")
    wait_until(lambda: ENVOY.fate() == UNJUDGED, "the other policy to win")
    status = status_when(cluster, "team", "llama", Programmed="Rejected")
    assert "Overridden" in condition(status, "Programmed")["message"]
    cluster.kubectl("delete", "trafficpolicy", "never", "--namespace", CONTROLLERS_NAMESPACE)
    ENVOY.attach(cluster, llama())


@pytest.mark.parametrize(("policy", "status"), [("FailOpen", UNJUDGED), ("FailClosed", 500)])
def test_with_no_processor_the_failure_policy_decides(install, cluster, engine, policy, status):
    ENVOY.attach(cluster, llama(failurePolicy=policy))
    cluster.apply(processors_endpoints(install, pods=()))
    wait_until(lambda: ENVOY.fate() == status, "the gateway to see that")
    wait_until(lambda: condition(status_when(cluster, "team", "llama"), "Programmed")["status"] == "False", "status")
    cluster.apply(processors_endpoints(install))
    ENVOY.attach(cluster, llama(failurePolicy=policy))


@pytest.mark.parametrize("policy", ["FailOpen", "FailClosed"])
@pytest.mark.parametrize("leave", [("delete",), ("patch", "--type=merge", '--patch={"spec":{"targetRefs":null}}')])
def test_attaching_and_detaching_fail_no_request_and_cut_no_stream(cluster, engine, leave, policy):
    """The gateway keeps a cluster for every Service, so unlike Envoy Gateway it resets no call to the processors."""
    with steady_requests(ENVOY.url, pause=0.01):
        ENVOY.attach(cluster, llama(failurePolicy=policy))
        with ENVOY.open_stream(engine):
            cluster.kubectl(*leave, "ig", "llama", "--namespace=team")
            wait_until(lambda: not made_here(cluster), "its objects to go")
            wait_until(lambda: not ENVOY.listener_has("ext_proc"), "its filter to go")
            assert ENVOY.fate() == UNJUDGED
            time.sleep(3)
