"""Validates a resource, and words what is wrong with it for the person who wrote it."""

import difflib
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.spec import Guard
from inferenceguard_operator.spec.base import PATTERN_HINTS

_MAX_PROBLEMS = 10


def validate(document: Any) -> Guard:
    try:
        return Guard.model_validate(document)
    except ValidationError as error:
        raise UserError("; ".join(map(_explain, error.errors()[:_MAX_PROBLEMS]))) from None


def _explain(problem: ErrorDetails) -> str:
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"]).lstrip(".")
    match problem["type"]:
        case "extra_forbidden":
            *parents, name = problem["loc"]
            known = _field_names(Guard, parents)
            nearest = difflib.get_close_matches(str(name), known, n=1)
            hint = f"did you mean {nearest[0]}?" if nearest else f"the fields here are {', '.join(known)}"
            return f"{place} is not a field: {hint}"
        case "missing":
            return f"{place} is required"
        case "enum" if problem["input"] is False and "'Off'" in problem["ctx"]["expected"]:
            return f'{place}: put "Off" in quotes, or YAML reads it as false'
        case "string_type" if isinstance(problem["input"], bool):
            return f"{place} must be text. Put it in quotes, or YAML reads words such as on and no as true or false"
        case "string_type" if isinstance(problem["input"], int | float):
            return f"{place} must be text. A duration needs its unit, such as 30s, and other numbers need quotes"
        case "model_type":
            return f"{place or 'the document'} must be a mapping of fields"
        case "string_pattern_mismatch" if problem["ctx"]["pattern"] in PATTERN_HINTS:
            return f"{place} {PATTERN_HINTS[problem['ctx']['pattern']]}"
    return f"{place}: {problem['msg'].removeprefix('Value error, ').replace('Input should', 'should')}"


def _field_names(model: type[BaseModel], path: list[int | str]) -> list[str]:
    fields = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
    steps = [step for step in path if isinstance(step, str)]
    inner = _model_in(fields.get(steps[0])) if steps else None
    return _field_names(inner, list(steps[1:])) if inner else list(fields)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
