"""The demo, installed as a user would install it, and run outside the checkout."""

import os
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from rigs.processes import output_of

ROOT = Path(__file__).parents[2]


def wheel(folder):
    output_of([sys.executable, "-m", "build", "--outdir", folder, ROOT])  # By way of the sdist.
    return f"inferenceguard[envoy] @ {next(folder.glob('*.whl')).as_uri()}"


def git_url(folder):
    copy = folder / "repository"
    git = ["git", f"--git-dir={copy}", f"--work-tree={ROOT}", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    output_of(["git", "init", "--bare", copy])
    output_of([*git, "add", "--all"])
    output_of([*git, "commit", "--no-gpg-sign", "--message", "The working tree"])
    return f"inferenceguard[envoy] @ git+file://localhost{copy}"


@pytest.mark.parametrize("source", [pytest.param(wheel, marks=pytest.mark.thorough), git_url])
def test_the_installed_demo_shows_each_failure_caught(source, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    # The dependencies are borrowed, to save minutes. A path in a .pth file does not bring its editable installs along.
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"HF_HUB_OFFLINE": "1"}
    pip = [home / "bin/python", "-m", "pip", "install", "--no-deps", "--ignore-installed"]
    output_of([*pip, source(tmp_path)], env=env, cwd=tmp_path)
    packages = "inferenceguard_cli as c, inferenceguard_filters as f, inferenceguard_operator as o"
    where = f"import {packages}; print(c.__file__, f.__file__, o.__file__)"
    assert output_of([home / "bin/python", "-c", where], env=env, cwd=tmp_path).count(str(home)) == 3

    shown = output_of([home / "bin/inferenceguard", "demo"], env=env, cwd=tmp_path)

    assert shown.count("without the guard  200") == 8
    for words in (
        "400 context_length_exceeded",
        "502 incomplete_response",
        "The moon pulls",
        "connection is cut",
        "peers pass, and it leaves rotation",
        "unlikely, and it leaves rotation",
        "run --upstream",
    ):
        assert words in " ".join(shown.split())
