"""A guard under the real Envoy Gateway controller, through one Gateway's life, in order.

The operator has the chart's own RBAC. Traffic passes an Envoy that gets all of its config from that controller.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from inferenceguard_filters.contract import wire
from rigs import cases
from rigs import gateway_api as api
from rigs.apiserver import api_server
from rigs.client import CHAT, ask, question
from rigs.engine import GOOD_TOKENS, chat_reply, chat_stream
from rigs.envoy_gateway import ENVOY, envoy_gateway_controller, its_envoy
from rigs.envoy_gateway import NAMESPACE as CONTROLLERS_NAMESPACE
from rigs.foreign_envoy import RECORDING, UNGUARDED_PREFIX
from rigs.gateway_crds import holds
from rigs.install import NAMESPACE
from rigs.manifests import condition, status_when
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

CONTROLLER = "example.com/renamed"
GROUP = "gateway.envoyproxy.io"
URL, fate, attach, open_stream = ENVOY.url, ENVOY.fate, ENVOY.attach, ENVOY.open_stream

pytestmark = pytest.mark.timeout(900)


def theirs(kind, key, **spec):
    return new(api.thing(f"{GROUP}/v1alpha1", kind, key, spec))


def gateway(*more_listeners):
    gateway_class, main = open_gateway(*more_listeners)
    proxy = {"group": GROUP, "kind": "EnvoyProxy", "namespace": CONTROLLERS_NAMESPACE, "name": "edge"}
    gateway_class["spec"] = {"controllerName": CONTROLLER, "parametersRef": proxy}
    return gateway_class, main


def envoy_proxy(drain="3s", **spec):
    """Envoy closes what is left on a replaced listener after the drain, so a short one shows any needless change."""
    shutdown = {"drainTimeout": drain}
    return theirs("EnvoyProxy", f"{CONTROLLERS_NAMESPACE}/edge", concurrency=1, shutdown=shutdown, **spec)


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    with (
        private_network(),
        api_server() as cluster,
        envoy_gateway_controller(cluster, folder("controller"), CONTROLLER),
        team_with_a_model(cluster, folder("install")) as install,
    ):
        routes = route("llama", api.rule(timeouts=NO_TIMEOUT)), route("other", api.rule(path=UNGUARDED_PREFIX))
        cluster.apply(envoy_proxy(), *gateway(), *routes)
        with its_envoy(cluster, folder("envoy")) as install.their_envoy:
            wait_until(lambda: ask(URL, question()).status == 200, "the team's own route to work", 180)
            yield install


@pytest.fixture
def engine(install):
    install.engine.play(by_user)
    return install.engine


@pytest.fixture
def cluster(install):
    return install.cluster


def limits(cluster):
    return condition(status_when(cluster, "team", "llama")["ancestors"][0], "Limited")["message"]


def test_the_default_buffer_is_refused(cluster, engine):
    cluster.apply(llama())
    status = status_when(cluster, "team", "llama", 120, Accepted="Invalid")
    assert "buffers only 32 KiB" in condition(status, "Accepted")["message"]
    assert (made_here(cluster), fate()) == ([], UNJUDGED)


def made_here(cluster):
    return cluster.get("envoyextensionpolicies,referencegrants", "--all-namespaces")


def test_a_policy_that_the_gateway_rejects_raises_no_buffer(cluster):
    """It rejects one on a plain listener that shares its port."""
    cluster.apply(*gateway(api.HTTP | {"name": "second", "hostname": "second.test"}))
    cluster.kubectl("delete", "ig", "llama", "--namespace=team")
    cluster.apply(new(api.client_policy(section="http")))
    wait_until(lambda: "status" in cluster.get("clienttrafficpolicy", "buffers", namespace="edge"), "its verdict")
    cluster.apply(llama())
    message = condition(status_when(cluster, "team", "llama", Accepted="Invalid"), "Accepted")["message"]
    assert "edge/buffers, which the gateway has rejected: ClientTrafficPolicy is being applied to multiple" in message
    cluster.kubectl("delete", "ig", "llama", "--namespace=team")
    cluster.apply(*gateway(), new(api.client_policy()))


def test_attaching_fails_no_request_and_guards_only_the_target(cluster, engine):
    """It fails closed, and the gateway may use a filter a moment before it knows the processors."""
    with steady_requests(URL, pause=0.001):
        attach(cluster, llama())
    assert fate(UNGUARDED_PREFIX) == UNJUDGED
    (policy,) = cluster.get("envoyextensionpolicies", namespace="team")
    assert condition(policy["status"]["ancestors"][0], "Accepted")["status"] == "True"


def test_the_quick_tests_run_on_what_the_controller_makes(cluster):
    wanted = api.attached([*api.ready("envoy-gateway"), api.route()], fail_closed=True).objects[-1]["spec"]
    (policy,) = cluster.get("envoyextensionpolicies", namespace="team")
    wanted["extProc"][0]["backendRefs"] = policy["spec"]["extProc"][0]["backendRefs"]
    assert holds(policy["spec"], wanted)
    config = {"policy": wanted, **ENVOY.config_in_force()}
    config["clusters"] = {name: one for name, one in config["clusters"].items() if "/team/" in name}
    assert_as_recorded(config, RECORDING)


def test_port_9003_is_open_to_the_gateways_pods(cluster):
    (deployment,) = cluster.get("deployments", namespace=CONTROLLERS_NAMESPACE)
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    rule = cluster.get("networkpolicy", PROCESSORS, namespace=NAMESPACE)["spec"]["ingress"][0]
    assert any(peer["podSelector"]["matchLabels"].items() <= labels.items() for peer in rule["from"])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(install, engine, case):
    cases.play(case, URL, engine, retries=False)


def test_large_requests_and_answers_pass_whole(install, engine):
    engine.play(reply := chat_reply("".join(f" word{number}" for number in range(300_000))))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * (8 << 20)}}
    assert ask(URL, request := question([image])).body == reply.body
    assert engine.received[0].json == request


def test_a_slow_first_token_outlives_the_timeout_for_a_message_and_leaves_no_warning(install, engine):
    logged = len(install.their_envoy.output())
    engine.play(reply := chat_stream([lambda: time.sleep(wire.MAX_WAIT_SECONDS + 17), *GOOD_TOKENS]))
    assert ask(URL, question(stream=True), timeout=120).body == reply.body
    assert "[warning]" not in install.their_envoy.output()[logged:]


def test_a_long_stream_outlives_the_gateways_deadlines_and_an_edit_of_its_guard(cluster, engine):
    """The gateway gives a call to the processors 10 s, and a route 15 s."""
    with open_stream(engine):
        cluster.apply(llama(budget={"maxOutputTokens": 100}))
        wait_until(lambda: ask(URL, question(max_tokens=101)).code == "max_tokens_exceeded", "the edit")
        time.sleep(17)


def test_a_change_of_the_filter_closes_streams_that_outlast_the_gateways_drain(cluster, engine):
    """That is so for the whole listener, and for attaching and detaching too."""
    begun = threading.Event()
    engine.play(chat_stream([*GOOD_TOKENS, begun.set, lambda: time.sleep(120)]))
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask, URL, question(stream=True), timeout=180)
        assert begun.wait(60)
        cluster.apply(llama(failurePolicy="FailOpen"))
    assert asking.result().cut
    engine.play(by_user)
    attach(cluster, llama())


def test_a_second_guard_takes_one_rule_and_follows_its_rewrite(cluster, engine):
    rewrite = {
        "type": "URLRewrite",
        "urlRewrite": {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/v1"}},
    }
    cluster.apply(route("shared", api.rule("theirs", "/theirs"), api.rule("ours", "/ours", filters=[rewrite])))
    attach(cluster, llama("shared#ours", name="second", budget={"maxOutputTokens": 50}), "/ours")
    assert (fate("/theirs"), fate()) == (UNJUDGED, JUDGED)
    codes = [ask(URL, question(max_tokens=51), path).code for path in ("/ours/chat/completions", CHAT)]
    assert codes == ["max_tokens_exceeded", None]
    cluster.kubectl("delete", "ig", "second", "--namespace=team")
    wait_until(lambda: fate("/ours") == UNJUDGED, "the second guard to leave")


def test_a_denied_request_spends_no_quota_and_the_advised_order_keeps_it_from_the_guard(cluster, engine):
    def denied(**fields):
        return ask(URL, question(**fields), headers={"x-team": "a", "x-banned": "yes"}).status

    quota = {"name": "teams", "key": {"header": "x-team"}, "tokens": 300, "per": "1h"}
    attach(cluster, llama(quotas=[quota], budget={"maxOutputTokens": 100}))
    banned = {"action": "Deny", "principal": {"headers": [{"name": "x-banned", "values": ["yes"]}]}}
    rules = {"defaultAction": "Allow", "rules": [banned]}
    cluster.apply(
        theirs("SecurityPolicy", "edge/bans", targetRefs=[api.target("Gateway", "main")], authorization=rules)
    )
    wait_until(lambda: denied(max_tokens=1) == 403, "the ban")
    assert [denied(max_tokens=100) for _ in range(10)] == [403] * 10
    assert ask(URL, question(max_tokens=100), headers={"x-team": "a"}).status == 200
    assert denied(max_tokens=101) == 400, "the guard comes first"

    wait_until(lambda: "before SecurityPolicy edge/bans can deny it" in limits(cluster), "the advice")
    order = yaml.safe_load(limits(cluster).partition("set filterOrder: ")[2].partition("].")[0] + "]")
    cluster.apply(envoy_proxy(filterOrder=order))
    wait_until(lambda: denied(max_tokens=101) == 403, "the ban to come first")
    wait_until(lambda: "deny" not in limits(cluster), "the advice to go")
    assert fate() == JUDGED


@pytest.mark.parametrize(("policy", "status"), [("FailOpen", UNJUDGED), ("FailClosed", 500)])
def test_with_no_processor_the_failure_policy_decides(install, cluster, engine, policy, status):
    attach(cluster, llama(failurePolicy=policy))
    cluster.apply(processors_endpoints(install, pods=()))
    wait_until(lambda: fate() == status, "the gateway to see that")
    wait_until(lambda: condition(status_when(cluster, "team", "llama"), "Programmed")["status"] == "False", "status")
    cluster.apply(processors_endpoints(install))
    attach(cluster, llama(failurePolicy=policy))


def test_removing_one_of_two_targets_fails_no_answer(cluster, engine):
    """The other target keeps the gateway's cluster for the processors, so there is nothing to wait for."""
    cluster.apply(new(api.client_policy()))
    attach(cluster, llama("llama", "other", failurePolicy="FailOpen"), UNGUARDED_PREFIX)
    with steady_requests(URL, pause=0.05), open_stream(engine):
        cluster.apply(llama("other", failurePolicy="FailOpen"))
        wait_until(lambda: fate() == UNJUDGED, "the route to be left")


@pytest.mark.parametrize("leave", [("delete",), ("patch", "--type=merge", '--patch={"spec":{"targetRefs":null}}')])
def test_a_guard_that_is_deleted_or_left_with_no_target_fails_no_answer(cluster, engine, leave):
    """The gateway resets its open calls to the processors as soon as the policy goes."""
    cluster.apply(new(api.client_policy()), envoy_proxy("15s"))
    attach(cluster, llama(failurePolicy="FailOpen"))
    with steady_requests(URL, pause=0.05):
        with open_stream(engine):
            cluster.kubectl(*leave, "ig", "llama", "--namespace=team")
            wait_until(lambda: fate() == UNJUDGED, "new requests to pass")
            time.sleep(5)
        wait_until(lambda: not made_here(cluster), "its objects to go")
        wait_until(lambda: not ENVOY.listener_has("ext_proc"), "its filter to go")
    assert fate() == UNJUDGED


def test_deleting_a_guard_that_fails_closed_refuses_no_request(cluster, engine):
    cluster.apply(new(api.client_policy()), envoy_proxy())
    attach(cluster, llama())
    with steady_requests(URL, pause=0.05):
        cluster.kubectl("delete", "ig", "llama", "--namespace=team")
        wait_until(lambda: not made_here(cluster), "its objects to go")
        wait_until(lambda: not ENVOY.listener_has("ext_proc"), "its filter to go")
