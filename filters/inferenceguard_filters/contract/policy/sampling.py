"""The settings that decide how an engine picks each token."""

from inferenceguard_filters.contract.jsontext import Json

PENALTIES = {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
PLAIN = {"temperature": 1.0, "top_p": 1.0, "top_k": 0.0, "min_p": 0.0, **PENALTIES}
"""What an engine uses where neither the request, nor its own flags, nor the model's generation_config.json has any."""


def settings_in(fields: Json) -> dict[str, float]:
    numbers = ((name, fields.get(name)) for name in PLAIN)
    return {name: float(one) for name, one in numbers if isinstance(one, int | float) and abs(one) < 2**53}
