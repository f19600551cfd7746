"""The CRDs of Gateway API and of the gateways.

INFERENCEGUARD_TEST_CRDS names a folder of the real ones, each as GROUP_PLURAL.yaml. Without it, minimal CRDs check only
kinds and metadata.
"""

import os
from pathlib import Path

REAL_CRDS = os.environ.get("INFERENCEGUARD_TEST_CRDS")


def install_crds(cluster, kinds):
    if REAL_CRDS:
        files = (f"--filename={Path(REAL_CRDS, f'{kind.group}_{kind.plural}.yaml')}" for kind in kinds)
        cluster.kubectl("create", *files)
    else:
        cluster.apply(*map(_minimal, kinds))
    cluster.kubectl("wait", "crd", "--all", "--for=jsonpath={.status.storedVersions}", "--timeout=120s")
    cluster.kubectl("wait", "crd", "--all", "--for=condition=Established", "--timeout=120s")


def holds(actual, wanted):
    """The server may add defaults, but must lose and change nothing."""
    if isinstance(wanted, dict):
        return all(key in actual and holds(actual[key], value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return len(actual) == len(wanted) and all(map(holds, actual, wanted))
    return actual == wanted


def _minimal(kind):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": anything, "status": anything}}}
    version = {"name": kind.version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    approval = {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"}
    names = {"kind": kind.name, "plural": kind.plural}
    scope = "Cluster" if kind.name == "GatewayClass" else "Namespaced"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}", "annotations": approval},
        "spec": {"group": kind.group, "scope": scope, "names": names, "versions": [version]},
    }
