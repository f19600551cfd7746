"""From Kubernetes objects to status, Services and xDS. `pytest tests/golden --refresh` rewrites the outputs."""

from pathlib import Path

import pytest
import yaml

from rigs.scenario import outcomes

SCENARIOS = Path(__file__).parent / "scenarios"


def names(suffix):
    return sorted(str(path.relative_to(SCENARIOS)).removesuffix(suffix) for path in SCENARIOS.rglob(f"*{suffix}"))


class Dumper(yaml.SafeDumper):
    """Puts a list or a mapping on one line if it is short and flat."""

    def ignore_aliases(self, data):
        return True

    def represent_data(self, data):
        node = super().represent_data(data)
        if isinstance(data, dict | list):
            node.flow_style = len(repr(data)) < 80
        return node


@pytest.mark.parametrize("name", names(".in.yaml"))
def test_scenario(name, request):
    steps = outcomes(yaml.safe_load((SCENARIOS / f"{name}.in.yaml").read_text()))
    text = yaml.dump_all(steps, Dumper=Dumper, sort_keys=False, width=120, allow_unicode=True)
    golden = SCENARIOS / f"{name}.out.yaml"
    if request.config.getoption("--refresh", False):
        golden.write_text(text)
    assert text == golden.read_text()


def test_every_output_has_its_scenario():
    assert names(".out.yaml") == names(".in.yaml") != []
