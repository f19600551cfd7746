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
    # Ray Serve's proxy answers this itself. NeMo's own pages wait in line with requests, and its Hugging Face back end
    # blocks them while it generates. Its server for Triton has no such page, and says so at once.
    answers_while_busy="/-/healthz",
    bare_jinja=True,
    adds_special_tokens=False,
)
