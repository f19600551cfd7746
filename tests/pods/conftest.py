"""These tests need the cluster that scripts/test-cluster starts."""

import pytest

from rigs import node


@pytest.fixture(scope="session")
def cluster():
    return node.attach()
