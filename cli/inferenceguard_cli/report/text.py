"""The report as a person reads it."""

from collections.abc import Iterator, Sequence

from inferenceguard_cli.report.tally import Tally
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.detectors import DEFAULT_CHECKS, WITH_SLIPS

_MODEL_COLUMN = 4
_PROVISOS = dict.fromkeys(map(str, WITH_SLIPS), ", unless it breaks no promise of the API") | {
    str(code): ", if responses.checks enforces it"
    for code, action in DEFAULT_CHECKS.items()
    if action is not Action.ENFORCE
}


def report(tallies: Sequence[Tally], starts: Sequence[str]) -> str:
    parts = ["\n".join(_guard(tally)) for tally in tallies]
    if starts:
        restarted = f" The newest processor started at {starts[-1]}." if starts[-1] != starts[0] else ""
        parts.append(f"Counted since {starts[0]}.{restarted}")
    return "\n\n".join(parts)


def _guard(tally: Tally) -> Iterator[str]:
    if not tally.requests:
        yield f"{tally.guard}: no requests yet, so there is nothing to go by."
        return
    rows = list(_rows(tally))
    changed = "these:" if rows else "none."
    total = f"{tally.requests:,} request{'s' * (tally.requests > 1)}"
    yield f"{tally.guard}: out of {total}, Enforce would have changed {changed}"
    head = ("COUNT", "SHARE", "CODE", "REPLICA", "MODEL", "UNDER ENFORCE")
    cells: list[tuple[str, ...]] = [
        head,
        *((f"{count:,}", f"{count / tally.requests:.2%}", *rest) for count, *rest in rows),
    ]
    if all(row[_MODEL_COLUMN] == "-" for row in cells[1:]):
        cells = [row[:_MODEL_COLUMN] + row[_MODEL_COLUMN + 1 :] for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells if rows else ():
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
    if tally.enforced:
        yield f"  Already enforced, and not listed: {tally.enforced:,}."
    if tally.unjudged:
        yield f"  Passed unchecked: {', '.join(f'{count:,} {why}' for why, count in tally.unjudged.items())}."


def _rows(tally: Tally) -> Iterator[tuple[int, str, str, str, str]]:
    for code, count in tally.refusals.items():
        yield count, code, "-", "-", "refused before the engine"
    if tally.clamps:
        yield tally.clamps, "-", "-", "-", "output limit lowered"
    for code, replicas in tally.models.items():
        effect = "a retry or an error" + _PROVISOS.get(code, "")
        for replica, models in replicas.items():
            for model, count in models.items():
                yield count, code, replica or "unknown", model or "-", effect
