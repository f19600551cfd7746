"""Guards on other gateways, through one release's life, in order. The operator has the chart's own RBAC."""

import json
import subprocess
from contextlib import contextmanager

import pytest
import yaml

from inferenceguard_operator.attach import ProcessorService
from rigs import gateway_api as api
from rigs.apiserver import api_server
from rigs.client import ask, question
from rigs.engine import Engine, empty
from rigs.foreign_envoy import foreign_gateway, serving
from rigs.gateway_crds import REAL_CRDS, holds, install_crds
from rigs.install import CHART, COMMAND, NAMESPACE, RELEASE, Operator, installed
from rigs.manifests import condition, endpoint_slice, guard, status_when
from rigs.processes import output_of, wait_until
from rigs.team_gateway import KINDS, add_gateway, add_route, made

PROCESSOR = ProcessorService(f"{RELEASE}-processor", NAMESPACE, 9003)
ORDER = {
    "envoy-gateway": ["ReferenceGrant", "EnvoyExtensionPolicy"],
    "istio": ["EnvoyFilter"],
    "kgateway": ["ReferenceGrant", "GatewayExtension", "TrafficPolicy"],
}
each_gateway = pytest.mark.parametrize("flavour", ORDER)

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def engines():
    with Engine(empty) as first, Engine(empty) as second:
        yield first, second


@pytest.fixture(scope="module")
def install(tmp_path_factory, engines):
    """Each gateway has a namespace of its name, with a guard llama. No CRD of theirs is installed yet."""
    folder = tmp_path_factory.mktemp("attaching")
    with api_server() as cluster, installed(cluster, folder, "--set=attach.enabled=true") as install:
        install.operators = [install.start_operator(Operator())]
        install.start_gateway(install.operators[0])
        cluster.apply(endpoint_slice(NAMESPACE, PROCESSOR.name, PROCESSOR.name, PROCESSOR.port, ["gateway"]))
        for namespace in ("edge", *ORDER):
            install.create_namespace(namespace)
        for flavour in ORDER:
            install.serve(flavour, "llama", *engines)
        cluster.apply(*map(llama, ORDER))
        yield install


@pytest.fixture
def cluster(install):
    return install.cluster


def llama(flavour, *targets, name="llama", **spec):
    references = [api.target("HTTPRoute", *one.split("#")) for one in targets or ["llama"]]
    defaults = {"model": {"names": ["tides"]}, "health": {"canaries": []}, "failurePolicy": "FailClosed"}
    return guard(flavour, name, "llama", targetRefs=references, **defaults | spec)


def programmed(cluster, flavour):
    return status_when(cluster, flavour, "llama", Accepted="Accepted", Programmed="Programmed")


def patch(cluster, thing, change, *flags):
    where = (thing["kind"], thing["metadata"]["name"], "--namespace", thing["metadata"].get("namespace", "default"))
    cluster.kubectl("patch", *where, "--type=merge", "--patch", json.dumps(change), *flags)


def stop(program):
    program.process.terminate()
    program.process.wait(60)


@contextmanager
def through(install, flavour, engines):
    """Yields a way to ask through Envoy. It fails closed, so a route that the processor does not know gets a 500."""
    processor = f"127.0.0.1:{install.ports['attached']}"
    foreign = foreign_gateway(flavour, processor, [engines[0].address], f"{flavour}/llama", fail_closed=True)
    with serving(foreign) as url:
        yield lambda: ask(url, question(stream=True))


def test_crds_may_come_after_the_operator_and_the_guards(cluster):
    status = status_when(cluster, "istio", "llama", Accepted="TargetNotFound", Programmed="NotAccepted")
    assert "HTTPRoute istio/llama does not exist" in condition(status, "Accepted")["message"]
    install_crds(cluster, [kind for kind in KINDS if kind.name != "EnvoyFilter"])
    for flavour in ORDER:
        add_gateway(cluster, flavour)
        add_route(cluster, flavour, flavour, "llama")
    status = status_when(cluster, "istio", "llama", Accepted="Accepted", Programmed="Rejected")
    assert "envoyfilters.networking.istio.io is not installed" in condition(status, "Programmed")["message"]
    install_crds(cluster, [kind for kind in KINDS if kind.name == "EnvoyFilter"])
    programmed(cluster, "istio")


@each_gateway
def test_a_guard_attaches_in_order_and_judges_what_passes_that_gateway(install, cluster, engines, flavour):
    status = programmed(cluster, flavour)
    (ancestor,) = status["ancestors"]
    assert (ancestor["ancestorRef"]["kind"], ancestor["ancestorRef"]["name"]) == ("Gateway", flavour)
    assert {one["type"] for one in ancestor["conditions"] if one["status"] == "True"} == {
        *("Accepted", "Programmed", "Limited")
    }
    assert "claims" not in status
    assert status["address"] == f"http://llama-guarded.{flavour}.svc:8000"
    objects = made(cluster, f"{flavour}/llama")
    assert [one["kind"] for one in objects] == ORDER[flavour]
    assert {one["metadata"]["ownerReferences"][0]["name"] for one in objects} == {f"{RELEASE}-attach"}

    # The Envoy below is configured from these same specs.
    given = [*api.ready(flavour), api.route(f"{flavour}/llama")]
    expected = api.attached(given, api.guard(f"{flavour}/llama"), PROCESSOR, fail_closed=True).objects
    for stored, wanted in zip(objects, expected, strict=True):
        assert holds(stored["spec"], json.loads(json.dumps(wanted["spec"]).replace('"main"', f'"{flavour}"')))
    with through(install, flavour, engines) as asked:
        assert asked().code == "empty_response"
    assert ask(install.url, question(model="tides")).code == "model_not_found"
    assert ask(f"http://127.0.0.1:{status['gatewayPort']}", question()).code == "empty_response"


def test_status_and_check_do_not_claim_a_quarantine(cluster):
    cluster.kubectl("annotate", "pod", "llama-0", "--namespace=istio", "inferenceguard.io/quarantine=true")
    status = status_when(cluster, "istio", "llama", Healthy="ReplicasFailing")
    assert (status["readyReplicas"], status["replicas"][0]["state"]) == (2, "Failing")
    assert "stays in rotation on your gateway" in status["replicas"][0]["message"]
    printed = subprocess.run([*COMMAND, "check"], env=cluster.environment(), capture_output=True, text=True).stdout
    assert "ok    kgateway/llama is attached to Gateway edge/kgateway." in printed
    assert "warn  kgateway/llama on Gateway edge/kgateway: This gateway cannot retry" in printed


@each_gateway
def test_a_change_is_followed_and_tampering_is_undone(cluster, flavour):
    def spec():
        return json.dumps(made(cluster, f"{flavour}/llama")[-1]["spec"])

    first = spec()
    add_route(cluster, flavour, flavour, "second", [api.rule("chat"), api.rule("admin")])
    cluster.apply(llama(flavour, "llama", "second#chat"))
    routes = programmed(cluster, flavour).get("attachedRoutes", [])
    assert '"chat"' in spec()
    cluster.apply(llama(flavour))
    assert programmed(cluster, flavour).get("attachedRoutes", []) == routes, "the processors keep it for a while"
    assert spec() == first
    policy = made(cluster, f"{flavour}/llama")[-1]
    patch(cluster, policy, {"spec": {"targetRefs": [policy["spec"]["targetRefs"][0] | {"name": "elsewhere"}]}})
    wait_until(lambda: spec() == first, "the policy to be put back")


@each_gateway
def test_a_guard_leaves_when_it_would_do_harm_and_returns(cluster, flavour):
    key, cause = f"{flavour}/llama", "Conflicted"
    if flavour == "envoy-gateway":
        add_gateway(cluster, flavour, buffer="32Ki")
        cause, wording = "Invalid", "buffers only 32 KiB, so a longer prompt would get a 413"
    elif flavour == "istio":
        add_route(cluster, flavour, flavour, "llama", [api.rule("talk")])
        by_query = [{"queryParams": [{"name": "a", "value": "b"}]}]
        add_route(cluster, flavour, flavour, "namesake", [api.rule("talk", matches=by_query)])
        wording = "also has a rule named talk"
    else:
        spec = {"targetRefs": [api.target("HTTPRoute", "llama")], "extProc": {"extensionRef": {"name": "theirs"}}}
        cluster.apply(api.thing("gateway.kgateway.dev/v1alpha1", "TrafficPolicy", "kgateway/theirs", spec, None))
        wording = "TrafficPolicy kgateway/theirs also applies to HTTPRoute kgateway/llama"
    status = status_when(cluster, flavour, "llama", Accepted=cause, Programmed="NotAccepted")
    assert wording in condition(status, "Accepted")["message"]
    assert wording in condition(status["ancestors"][0], "Accepted")["message"]
    wait_until(lambda: not made(cluster, key), "its objects to go, after any drain", 150)

    add_gateway(cluster, flavour)
    add_route(cluster, flavour, flavour, "llama")
    cluster.kubectl("delete", "trafficpolicy", "theirs", "--namespace", flavour, "--ignore-not-found")
    programmed(cluster, flavour)


@each_gateway
def test_a_deleted_guard_takes_its_objects_with_it(cluster, flavour):
    cluster.apply(llama(flavour, "second", name="brief"))
    status_when(cluster, flavour, "brief", Programmed="Programmed")
    assert len(made(cluster, f"{flavour}/brief")) == len(ORDER[flavour])
    cluster.kubectl("delete", "ig", "brief", "--namespace", flavour)
    wait_until(lambda: not made(cluster, f"{flavour}/brief"), "its objects to go, after any drain", 150)
    assert len(made(cluster, f"{flavour}/llama")) == len(ORDER[flavour])


def test_a_gateway_too_old_for_a_field_gets_no_policy(cluster):
    crd = cluster.get("crd", "gatewayextensions.gateway.kgateway.dev")
    versions = json.loads(json.dumps(crd["spec"]["versions"]))
    schema = versions[0]["schema"]["openAPIV3Schema"]["properties"]
    if REAL_CRDS:
        del schema["spec"]["properties"]["extProc"]["properties"]["requestAttributes"]
    else:
        schema["spec"] = {"type": "object"}
    patch(cluster, crd, {"spec": {"versions": versions}})
    extension = json.dumps(
        api.attached([*api.ready("kgateway"), api.route("edge/llama")], api.guard("edge/llama")).objects[1]
    )
    command = ("create", "--dry-run=server", "--validate=ignore", "--output=json", "--filename=-")
    wait_until(lambda: "requestAttributes" not in cluster.kubectl(*command, input=extension), "the older CRD")
    cluster.apply(llama("kgateway", "second", name="early"))
    status = status_when(cluster, "kgateway", "early", Programmed="Rejected")
    assert "unknown field" in condition(status, "Programmed")["message"]
    assert [one["kind"] for one in made(cluster, "kgateway/early")] == ["ReferenceGrant"]
    cluster.kubectl("delete", "ig", "early", "--namespace=kgateway")
    patch(cluster, crd, {"spec": {"versions": crd["spec"]["versions"]}})


def test_a_new_operator_clears_up_in_order_and_leaves_what_it_cannot_see(install, cluster, engines):
    (operator,) = install.operators
    assert "forbidden" not in operator.program.output(), "the chart's RBAC is missing a right"
    stop(operator.program)
    *support, policy = made(cluster, "kgateway/llama")
    patch(cluster, policy, {"metadata": {"finalizers": ["example.com/slow"]}})
    cluster.kubectl("delete", "ig", "llama", "--namespace=kgateway")
    role, before = cluster.get("clusterrole", f"{RELEASE}-attach"), made(cluster, "envoy-gateway/llama")
    patch(cluster, role, {"rules": json.loads(json.dumps(role["rules"]).replace("clienttraffic", "other"))})

    install.start_operator(operator)
    status = status_when(cluster, "envoy-gateway", "llama", Programmed="CannotList")
    assert "Cannot list clienttrafficpolicies.gateway.envoyproxy.io" in condition(status, "Programmed")["message"]
    programmed(cluster, "istio")
    wait_until(lambda: "deletionTimestamp" in made(cluster, "kgateway/llama")[-1]["metadata"], "the policy's deletion")
    with through(install, "kgateway", engines) as gone, through(install, "envoy-gateway", engines) as held:
        wait_until(lambda: gone().status == 200, "the deleted guard's route to pass unjudged")
        assert held().code == "empty_response"
    assert (made(cluster, "kgateway/llama")[:-1], made(cluster, "envoy-gateway/llama")) == (support, before)

    patch(cluster, policy, {"metadata": {"finalizers": None}})
    patch(cluster, role, {"rules": role["rules"]})
    wait_until(lambda: not made(cluster, "kgateway/llama"), "the rest to go")
    cluster.apply(llama("kgateway"))
    for flavour in ORDER:
        programmed(cluster, flavour)


def test_the_hook_detaches_everything_and_the_operator_does_not_undo_it(cluster):
    def hooks(*flags):
        text = cluster.helm("upgrade", RELEASE, CHART, "-n", NAMESPACE, "--dry-run=server", "--output=json", *flags)
        return {",".join(hook["events"]): yaml.safe_load(hook["manifest"]) for hook in json.loads(text)["hooks"]}

    assert list(hooks("--set=attach.enabled=false")) == ["pre-upgrade"]
    ((event, job),) = hooks("--set=attach.enabled=true").items()
    pod = job["spec"]["template"]["spec"]
    assert (event, len(made(cluster))) == ("pre-delete", 6)
    env = cluster.environment() | {"KUBECONFIG": str(cluster.kubeconfig_for(NAMESPACE, pod["serviceAccountName"]))}
    output_of([*COMMAND, *pod["containers"][0]["args"], "--quiet-seconds=1"], env=env)
    for flavour in ORDER:
        status = status_when(cluster, flavour, "llama", Accepted="AttachingOff", Programmed="NotAccepted")
        assert "remove the annotation inferenceguard.io/detached" in condition(status, "Accepted")["message"]
    assert made(cluster) == []
    cluster.kubectl("annotate", "service", PROCESSOR.name, "--namespace", NAMESPACE, "inferenceguard.io/detached-")
    programmed(cluster, "envoy-gateway")


def test_with_no_processor_nothing_new_is_attached_but_a_guard_can_still_fail_open(install, cluster):
    stop(install.processor)
    peers = 'inferenceguard_operator_peers{kind="processor"} 0.0'
    wait_until(lambda: peers in install.operators[0].metrics(), "the processor to leave")
    cluster.apply(llama("envoy-gateway", "second", name="late"), llama("envoy-gateway", failurePolicy="FailOpen"))
    wait_until(lambda: made(cluster, "envoy-gateway/llama")[-1]["spec"]["extProc"][0]["failOpen"], "the change")
    assert made(cluster, "envoy-gateway/late") == []


def test_a_crd_may_be_removed(install, cluster):
    cluster.kubectl("delete", "crd", "httproutes.gateway.networking.k8s.io")
    wait_until(lambda: not made(cluster), "every guard to leave its lost route", 150)
    assert "Traceback" not in install.operators[0].program.output()
