"""From a seed to the settings, the faults and the requests of one run."""

import random
from dataclasses import dataclass

QUOTA_TOKENS = 1_000_000
TEAMS = ("red", "green", "blue")
REFUSALS = ("429", "503")
"""The replica says that it has done nothing with the request."""
EARLY_FAULTS = (*REFUSALS, "500", "dead", "hang-up", "hang-up-after-head", "empty", "error-in-200", "nan")
LATE_FAULTS = ("late-hang-up", "late-error", "late-end")
PICKER_FAULTS = ("dies", "never-chooses", "silent-in-answers")
_CALLS = 36
_KINDS = {"plain": 10, "tools": 2, "batch": 2, "stored": 3, "engine-tools": 2, "video": 1}
_APIS = {
    "plain": ("chat", "chat", "completions", "responses", "messages", "ollama"),
    "tools": ("chat", "responses", "messages"),
    "batch": ("completions",),
}


@dataclass(frozen=True)
class Fault:
    kind: str
    share: float
    """Of the replica's requests."""


@dataclass(frozen=True)
class Call:
    id: str
    kind: str
    api: str
    team: str
    conversation: int
    starts_after: float
    tokens: int
    stream: bool
    gzip_request: bool
    gzip_answer: bool
    leaves: str | None
    """When the caller hangs up: "before-output" or "in-output"."""


@dataclass(frozen=True)
class Picking:
    fault: str | None
    fails_open: bool
    choices: int
    """How many replicas it lists."""


@dataclass(frozen=True)
class Scene:
    seed: int
    spec: dict
    faults: tuple[Fault | None, ...]
    """One for each replica."""
    has_fallback: bool
    calls: tuple[Call, ...]
    picker: Picking | None

    @property
    def enforces(self):
        return self.spec["mode"] == "Enforce"


def draw(seed):
    """No more replicas fail than the guard may try, so it has no excuse for a failure before output."""
    chance = random.Random(seed)
    size, retries = chance.choice((2, 2, 2, 3, 3, 4, 5, 6)), chance.choice((1, 1, 1, 2, 3))
    spec = {
        "mode": chance.choice(("Enforce",) * 5 + ("Observe",)),
        "routing": chance.choice(("Affinity", "Affinity", "RoundRobin")),
        "failurePolicy": chance.choice(("FailOpen", "FailClosed")),
        "responses": {"retries": retries, "resume": chance.random() < 0.3},
    }
    if chance.random() < 0.7:
        spec["quotas"] = [{"name": f"q{seed}", "key": {"header": "x-team"}, "tokens": QUOTA_TOKENS, "per": "24h"}]
    has_fallback = spec["mode"] == "Enforce" and chance.random() < 0.25
    bad = size if has_fallback and chance.random() < 0.5 else chance.randint(1, min(retries, size - 1))
    faults = [_fault(chance) for _ in range(bad)] + [None] * (size - bad)
    chance.shuffle(faults)
    conversations = chance.choice((1, 4, _CALLS))
    calls = tuple(_call(chance, f"{seed}-{number}", conversations) for number in range(_CALLS))
    picker = Picking(chance.choice((None, *PICKER_FAULTS)), chance.random() < 0.6, chance.choice((1, size)))
    return Scene(seed, spec, tuple(faults), has_fallback, calls, picker if chance.random() < 0.35 else None)


def _fault(chance):
    kind = chance.choice(EARLY_FAULTS + LATE_FAULTS)
    return Fault(kind, 1 if kind == "dead" else chance.choice((1, 1, 0.5)))


def _call(chance, name, conversations):
    (kind,) = chance.choices(list(_KINDS), list(_KINDS.values()))
    stream = kind not in ("stored", "video") and chance.random() < 0.6
    may_leave = kind in ("plain", "tools") and chance.random() < 0.15
    return Call(
        id=name,
        kind=kind,
        api=chance.choice(_APIS.get(kind, ("responses",))),
        team=chance.choice(TEAMS),
        conversation=chance.randrange(conversations),
        starts_after=chance.uniform(0, 0.6),
        tokens=chance.randint(6, 14),
        stream=stream,
        gzip_request=kind != "video" and chance.random() < 0.15,
        gzip_answer=chance.random() < 0.15,
        leaves=chance.choice(("before-output", "in-output")[: 1 + stream]) if may_leave else None,
    )
