from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.engines.generic import Generic


class NeMo(Generic):
    def with_bos(self, rendered: str, bos: str, tokenizer_adds_bos: bool) -> str:
        while bos and rendered.startswith(bos):
            rendered = rendered.removeprefix(bos)
        return rendered


PROFILE = NeMo(
    Engine.NEMO,
    clamp_margin=1,
    default_output={"chat": 512, "completions": 256},
    limit_fields=("max_tokens",),
    reports_tokens=False,
    bare_jinja=True,
    adds_special_tokens=False,
)
