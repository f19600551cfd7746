"""Each CEL rule of the CRD refuses the same guards, at the API server and in a file."""

import json
import re

import pytest

from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.spec import crd
from inferenceguard_operator.spec.files import parse_guards
from rigs.manifests import guard
from rigs.processes import CommandFailed

QUOTA = {"name": "daily", "key": {"header": "x-team"}, "tokens": 1, "per": "24h"}
CANARY = {"name": "mine", "request": {"prompt": "Hi"}}


def expecting(**expect):
    return {"health": {"canaries": [CANARY | {"expect": expect}]}}


# By the start of the rule's message: a spec that just passes, and one that just fails.
EDGES = {
    "must be longer than zero": ({"responses": {"timeout": "1ms"}}, {"responses": {"timeout": "0s"}}),
    "must be at most 1h": ({"responses": {"idleTimeout": "60m"}}, {"responses": {"idleTimeout": "1h1ms"}}),
    "must be at least 100ms": ({"health": {"interval": "100ms"}}, {"health": {"interval": "99ms"}}),
    "must be a number of groups": ({"health": {"maxQuarantined": "100%"}}, {"health": {"maxQuarantined": 0}}),
    "must be a percentage above 0": (
        {"health": {"spotChecks": {"share": "0.001%"}}},
        {"health": {"spotChecks": {"share": "0.0%"}}},
    ),
    "each key must be": ({"responses": {"checks": {"stalled": "Off"}}}, {"responses": {"checks": {"stall": "Off"}}}),
    "minOutputTokens": ({"budget": {"maxOutputTokens": 16}}, {"budget": {"maxOutputTokens": 15}}),
    "each quota needs": ({"quotas": [QUOTA, QUOTA | {"name": "other"}]}, {"quotas": [QUOTA, QUOTA]}),
    "give toolCall or matches": (expecting(matches="a"), expecting(matches="a", toolCall="a")),
    "give one of service": (
        {"backend": {"service": None, "inferencePool": {"name": "a"}}},
        {"backend": {"inferencePool": {"name": "a"}}},
    ),
    "give targetRefs or hostnames": (
        {"hostnames": [], "targetRefs": [{"name": "a"}]},
        {"hostnames": ["a"], "targetRefs": [{"name": "a"}]},
    ),
}


def test_every_rule_has_its_edges_here():
    messages = re.findall(r'"message": "(.*?)"', json.dumps(crd.schema()))
    assert {next((start for start in EDGES if one.startswith(start)), one) for one in messages} == set(EDGES)


@pytest.mark.parametrize("message", EDGES)
def test_a_file_and_the_api_server_agree(message, cluster, team):
    space = team()
    good, bad = (json.dumps(guard(space, "llama", **spec)) for spec in EDGES[message])
    cluster.kubectl("create", "--dry-run=server", "-f", "-", input=good)
    assert parse_guards(good.encode(), "guard.json")
    with pytest.raises(CommandFailed, match=message):
        cluster.kubectl("create", "--dry-run=server", "-f", "-", input=bad)
    with pytest.raises(UserError, match=f"{message}|'stall' is not a check"):
        parse_guards(bad.encode(), "guard.json")
