from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_operator.discovery import untrusted
from inferenceguard_operator.discovery.base import (
    EngineReader,
    Limit,
    PodSettings,
    limit_of,
    names_of,
)
from inferenceguard_operator.workloads.launch import Launch

_DEFAULT_LIMIT = 4096


def _read_pod(launch: Launch) -> PodSettings:
    setting = launch.setting("--inference_max_seq[_length]", "-imsl")
    is_default = not setting and launch.setting("--megatron_checkpoint") and not launch.may_hide_flags
    default = Limit(_DEFAULT_LIMIT, "the default of --inference_max_seq_length") if is_default else None
    return PodSettings(
        limit_of(setting) or default,
        names_of(launch.setting("--model_id")),
        untrusted.tokenizer_source(launch.text("--model_path")),
    )


READER = EngineReader(Engine.NEMO, {r"deploy_ray_(inframework|hf)\.py": None}, _read_pod)
