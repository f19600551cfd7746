"""Old requests, ended in every way, on idle and on draining gateways. Run with `pytest tests/slow`.

The scenes run side by side, each with a gateway of its own. That takes about 6 minutes and 8 GB of memory.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rigs.old_requests import SCENES, play


@pytest.fixture(scope="module")
def playing(request):
    """Starts every scene that was selected, so that each test only waits for its own."""
    tests = [item for item in request.session.items if item.path == request.path]
    with ThreadPoolExecutor(len(tests)) as pool:
        yield {test.name: pool.submit(play, **test.callspec.params) for test in tests}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("draining", [False, True], ids=["idle", "draining"])
@pytest.mark.parametrize("scene", SCENES)
def test_an_old_request_harms_no_other(playing, request, scene, draining):
    playing[request.node.name].result()
