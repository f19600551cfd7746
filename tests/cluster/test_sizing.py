"""One value sizes a gateway pod, and the values of the release keep their meaning."""

import pytest
import yaml

from rigs.conda import program
from rigs.install import CHART
from rigs.processes import output_of


def sizes(*values):
    flags = [f"--set={value}" for value in values]
    text = output_of([program("helm"), "template", "x", CHART, "--kube-version=1.34.0", *flags])
    specs = {(one["kind"], one["metadata"]["name"]): one.get("spec") for one in yaml.safe_load_all(text) if one}
    gateway, operator = (specs["Deployment", name]["template"]["spec"] for name in ("x-gateway", "x-operator"))
    (processor,), (envoy,) = gateway["initContainers"], gateway["containers"]
    listening = values_of("--listen", processor)
    assert values_of("--processor", operator["containers"][0]) == listening
    assert listening[0] == "127.0.0.1:9002", "a released pod has only this one"
    metrics = specs.get(("HorizontalPodAutoscaler", "x-gateway"), {}).get("metrics", ())
    return {
        "workers": len(set(listening)),
        "threads": int(envoy["args"][envoy["args"].index("--concurrency") + 1]),
        "processor": resources(processor),
        "envoy": resources(envoy),
        "targets": [one["containerResource"]["target"]["averageValue"] for one in metrics],
    }


def values_of(flag, container):
    return [word.partition("=")[2] for word in container["args"] if word.startswith(f"{flag}=")]


def resources(container):
    requests, limits = (container["resources"].get(part) or {} for part in ("requests", "limits"))
    return requests.get("cpu"), requests.get("memory"), limits.get("memory")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        pytest.param(
            [],
            {
                "workers": 4,
                "threads": 4,
                "processor": ("500m", "2048Mi", "16384Mi"),
                "envoy": ("250m", "256Mi", "2048Mi"),
            },
            id="default",
        ),
        pytest.param(
            ["gateway.workers=8", "gateway.autoscaling.enabled=true"],
            {"workers": 8, "threads": 8, "processor": ("4800m", "4096Mi", "32768Mi"), "targets": ["4800m", "4800m"]},
            id="everything-follows",
        ),
        pytest.param(
            ["gateway.processor.resources.limits.memory=2Gi"],
            {"workers": 1, "threads": 2, "processor": ("500m", "1024Mi", "2Gi")},
            id="a-limit-chosen-for-one-worker",
        ),
        pytest.param(
            [
                "gateway.envoy.concurrency=3,gateway.envoy.resources.limits.cpu=300m",
                "gateway.autoscaling.enabled=true,gateway.autoscaling.processorCPU=0.5",
            ],
            {"threads": 3, "envoy": ("250m", "256Mi", "2048Mi"), "targets": ["1500m", "2000m"]},
            id="what-is-stated-wins",
        ),
        pytest.param(
            ["gateway.workers=2,gateway.processor.resources.limits.memory=null"],
            {"workers": 2, "processor": ("500m", "1024Mi", None)},
            id="no-limit",
        ),
    ],
)
def test_a_pod_is_sized_by_its_workers(values, expected):
    found = sizes(*values)
    assert {name: found[name] for name in expected} == expected
