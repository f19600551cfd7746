"""The design's rules, as checks of a run. Each yields a sentence for every breach."""

import contextlib
import json

from rigs.processes import wait_until
from rigs.simulation.draw import LATE_FAULTS, TEAMS
from rigs.simulation.pool import PROMPT_TOKENS

_ONCE_ONLY = ("engine-tools", "video")
_GUESS_TOKENS = 150
"""An answer that ends early has no usage, so it is charged a count or a guess. This is the most that either can be."""


def breaches(run):
    for step, seen in sorted(run.seen.items()):
        call, visits = run.log.calls[step.partition("/")[0]], run.log.visits.get(step, [])
        for rule in (_arrives_whole_or_with_one_error, _is_served_by_a_sound_replica, _acts_at_most_once):
            for breach in rule(run, call, step, seen, visits):
                story = ", ".join(f"{visit.replica.address} {visit.fault or visit.reply.status}" for visit in visits)
                yield f"{step} {breach}: {seen.status} {seen.body[-300:]!r} after [{story}] for {call}"
    if "quotas" in run.scene.spec and run.scene.enforces:
        for team in TEAMS:
            yield from _is_charged_what_it_used(run, team)


def _arrives_whole_or_with_one_error(run, call, step, seen, visits):
    last = visits[-1] if visits else None
    if last and not last.fault and last.reply.status == 200:
        if (seen.status, seen.body, seen.cut) != (200, last.reply.body, False):
            yield "did not get its good answer byte for byte"
    elif seen.status != 200:
        if seen.cut or not _errors(seen.body):
            yield "got an error that cannot be read"
    elif not run.scene.enforces:
        if not seen.cut and seen.body != last.reply.body:
            yield "had its answer changed under Observe"
    elif (errors := _errors(seen.body)) > 1 or not (errors or seen.cut):
        yield f"got {errors} errors for a bad answer"
    elif errors and not _errors(seen.body.strip().splitlines()[-1]):
        yield "got more after its error"


def _is_served_by_a_sound_replica(run, call, step, seen, visits):
    if seen.status == 200 or (_must_wait_for_its_picker(run.scene) and not visits and b"picker" in seen.body):
        return
    if run.scene.picker and visits and visits[-1].fault == "late-hang-up":
        return  # Output had begun. While its head waits for the picker, the caller gets a 502 in place of a cut.
    if step.endswith("/first"):
        # Only a request that no replica has seen is sent again under Observe, or if the guard does not read it.
        may_stop = visits and (not run.scene.enforces or call.kind == "video")
        has_acted = call.kind in _ONCE_ONLY and any(visit.ran for visit in visits)
        has_no_pool = call.kind == "video" and all(run.scene.faults)
        if not (may_stop or has_acted or has_no_pool) or seen.status in (401, 404):
            yield "failed before output, though a sound replica had room"
        return
    first = run.log.visits[f"{call.id}/first"][-1]
    holder_failed = any(visit.replica is first.replica and visit.fault for visit in visits)
    if not first.fault and (seen.status == 404 or not (holder_failed or not run.scene.enforces)):
        yield "lost a stored response"


def _must_wait_for_its_picker(scene):
    picker = scene.picker
    return picker and picker.fault in ("dies", "never-chooses") and not (picker.fails_open or scene.has_fallback)


def _acts_at_most_once(run, call, step, seen, visits):
    runs = sum(visit.ran for visit in visits)
    if runs > 1 and (call.kind in _ONCE_ONLY or (not run.scene.enforces and step.endswith("/first"))):
        yield f"was run {runs} times"


def _is_charged_what_it_used(run, team):
    least = most = 0
    for step, visits in run.log.visits.items():
        call, last = run.log.calls[step.partition("/")[0]], visits[-1]
        if call.team == team and (call.leaves or any(visit.fault in LATE_FAULTS for visit in visits)):
            # A caller who leaves a replica at work pays for its prompt, which may be shorter than the one reported.
            least += 1 if call.leaves and not last.fault else 0
            most += PROMPT_TOKENS + _GUESS_TOKENS
        elif call.team == team:
            least, most = least + last.tokens, most + last.tokens
    with contextlib.suppress(AssertionError):
        wait_until(lambda: least <= run.charged(team) <= most, "the charges", timeout=5)
        return
    yield f"team {team} has {run.charged(team)} tokens spent or reserved, and used {least} to {most}"


def _errors(body):
    """How many events or documents of the body are errors."""
    lines = (line.removeprefix(b"data:").strip() for line in body.splitlines())
    return sum(bool(json.loads(line).get("error")) for line in lines if line.startswith(b"{"))
