"""What to call a setting in an error. Whoever installed the chart has its values, and not our flags and variables."""

import os

_CHART_VARIABLE = "INFERENCEGUARD_FROM_CHART"
_CHART_VALUES = {
    "HF_TOKEN": "tokenizers.hubTokenSecret",
    "HF_ENDPOINT": "tokenizers.hubEndpoint",
    "--quota-store": "quotas.address",
}


def setting(name: str) -> str:
    """`name` is a flag, or a variable of the processor's environment."""
    if not os.environ.get(_CHART_VARIABLE):
        return name
    if name in _CHART_VALUES:
        return f"the chart's {_CHART_VALUES[name]}"
    return f"{name} in the chart's gateway.processor.env"
