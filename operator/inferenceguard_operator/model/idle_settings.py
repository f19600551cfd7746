"""Notes on the settings of a valid guard that can have no effect, because of its engine or its other settings."""

from collections.abc import Iterator

from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_filters.contract.policy.responses import Action, Watch
from inferenceguard_filters.engines import profile_for
from inferenceguard_operator.plan import Plan
from inferenceguard_operator.spec import Spec


def notes(spec: Spec, plan: Plan) -> Iterator[str]:
    model = plan.policy.model
    of_a_picker = {
        "backend.pickerTls": spec.backend.picker_tls,
        "responses.pickerTimeout": spec.responses.picker_timeout,
    }
    for name, value in of_a_picker.items():
        if value and not plan.picker:
            yield f"{name} has no effect, because the guard asks no endpoint picker."
    if spec.responses.resume:
        yield from _against_resuming(spec)
    if model.engine:  # Until a replica has answered, nothing is known to be impossible.
        yield from _beyond_the_engine(spec, model)


def _against_resuming(spec: Spec) -> Iterator[str]:
    responses = spec.responses
    if not responses.retries:
        yield "Each resume uses a retry, so with responses.retries at 0, responses.resume has no effect."
    if responses.checks.get(Code.INCOMPLETE_RESPONSE, Action.ENFORCE) is not Action.ENFORCE:
        yield f"responses.resume has no effect unless responses.checks enforces {Code.INCOMPLETE_RESPONSE}."
    if responses.watch is Watch.FIRST_OUTPUT:
        yield "A stream that may be resumed is watched whole, so responses.watch FirstOutput has no effect."
    if spec.target_refs:
        yield "responses.resume has no effect on the routes in targetRefs, since your gateway cannot resume."


def _beyond_the_engine(spec: Spec, model: ModelPolicy) -> Iterator[str]:
    profile = profile_for(model.engine, model.engine_version)
    engine = " ".join(filter(None, (model.engine, model.engine_version)))
    if spec.responses.resume and not profile.continues:
        if model.engine is Engine.GENERIC:
            yield "responses.resume has no effect, because the engine is not recognised. Name it in model.engine."
        else:
            yield f"responses.resume has no effect, because {engine} cannot go on with another replica's answer."
    if spec.model.chat_template and not profile.uses_chat_template:
        yield f"model.chatTemplate has no effect, because {engine} renders chats with templates of its own."
    if spec.responses.checks.get(Code.PROMPT_TRUNCATED) is Action.ENFORCE and not profile.reports_tokens:
        yield f"The check {Code.PROMPT_TRUNCATED} has no effect, because {engine} does not say how much it has read."
