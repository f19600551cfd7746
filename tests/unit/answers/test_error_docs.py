import re
from pathlib import Path

from inferenceguard_filters.contract.errors import Code


def test_every_code_is_a_heading_of_the_errors_page():
    page = (Path(__file__).parents[3] / "docs/errors.md").read_text()
    assert sorted(re.findall(r"^### (.+)$", page, re.MULTILINE)) == sorted(Code)
