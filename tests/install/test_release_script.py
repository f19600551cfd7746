"""scripts/release. Its builder only notes its arguments here, since tests/pods builds the Dockerfile."""

import os
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from rigs.conda import program
from rigs.processes import CommandFailed, output_of

ROOT = Path(__file__).resolve().parents[2]
SCRIPT = [sys.executable, ROOT / "scripts/release"]
IMAGE = "registry.example.com:5000/llm/guard"


def test_the_wheel_the_image_the_chart_and_the_manifest_agree(tmp_path):
    builder, dist = tmp_path / "builder", tmp_path / "dist"
    builder.write_text('#!/bin/sh\necho "$@" > "$0.log"\n')
    builder.chmod(0o755)
    path = os.pathsep.join((str(program("helm").parent), os.environ["PATH"]))
    output_of([*SCRIPT, IMAGE, "--builder", builder, "--output", dist], env=os.environ | {"PATH": path})

    (wheel,), (chart,) = dist.glob("*.whl"), dist.glob("*.tgz")
    image = f"{IMAGE}:{wheel.name.split('-')[1]}"
    assert (tmp_path / "builder.log").read_text() == f"build --tag {image} {ROOT}\n"
    with tarfile.open(chart) as archive:
        assert yaml.safe_load(archive.extractfile("inferenceguard/values.yaml"))["image"]["repository"] == IMAGE
    objects = list(filter(None, yaml.safe_load_all((dist / "install.yaml").read_text())))
    assert objects[0]["kind"] == "Namespace"
    assert "CustomResourceDefinition" in {one["kind"] for one in objects}
    operator = next(one for one in objects if one["kind"] == "Deployment" and "operator" in one["metadata"]["name"])
    assert operator["spec"]["template"]["spec"]["containers"][0]["image"] == image


def test_an_image_with_a_tag_is_refused():
    with pytest.raises(CommandFailed, match="with no tag"):
        output_of([*SCRIPT, f"{IMAGE}:1.0"])
