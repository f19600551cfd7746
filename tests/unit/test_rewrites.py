import pytest

from inferenceguard_filters.dialects.rewrites import engine_path

REWRITES = {"/ask": "/v1/chat/completions", "/team": "/v1", "/team/tgi": ""}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        pytest.param("/ns/name/v1/chat/completions?a=/b", "/v1/chat/completions", id="a-prefix-that-we-cannot-see"),
        pytest.param("/ask", "/v1/chat/completions", id="a-whole-path"),
        pytest.param("/team/messages", "/v1/messages", id="a-prefix"),
        pytest.param("/team/tgi", "/", id="the-longest-prefix"),
        pytest.param("/asking", "/asking", id="only-whole-segments"),
        pytest.param("/ns/v1/messages/count_tokens", "/v1/messages/count_tokens", id="a-route-that-is-not-judged"),
        pytest.param("/ns/unknown/", "/ns/unknown/", id="a-final-slash-is-not-tgis-root"),
    ],
)
def test_the_path_that_the_engine_gets(path, expected):
    assert engine_path(path, REWRITES) == expected
