import pytest

from rigs.attached import attached_processor


@pytest.fixture(scope="session")
def processor():
    with attached_processor(workers=2) as running:
        yield running
