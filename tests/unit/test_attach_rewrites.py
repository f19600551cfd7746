"""What the operator tells the processors of a route's URLRewrite filters."""

import pytest

from rigs import gateway_api as api


def rewriting(**path):
    return [{"type": "URLRewrite", "urlRewrite": {"path": path}}]


@pytest.mark.parametrize("flavour", api.CONTROLLERS)
def test_the_rewrites_of_the_targeted_rules_are_listed(flavour):
    by_pattern = [{"path": {"type": "RegularExpression", "value": "/a.*"}}]
    rules = [
        api.rule(path="/team/llama/", filters=rewriting(replacePrefixMatch="/")),
        api.rule(path="/llama", filters=rewriting(replacePrefixMatch="/v1")),
        api.rule(path="/ask", filters=rewriting(replaceFullPath="/v1/chat/completions")),
        api.rule(matches=[], filters=rewriting(replacePrefixMatch="/openai")),
        api.rule(matches=by_pattern, filters=rewriting(replaceFullPath="/generate")),
        api.rule(path="/host", filters=[{"type": "URLRewrite", "urlRewrite": {"hostname": "engine"}}]),
        api.rule(path="/plain"),
    ]
    other = api.route("team/other", [api.rule(path="/other", filters=rewriting(replacePrefixMatch="/"))])
    attachment = api.attached([*api.ready(flavour), api.route(rules=rules), other])
    assert attachment.rewrites == {"/team/llama": "", "/llama": "/v1", "/ask": "/v1/chat/completions", "": "/openai"}
