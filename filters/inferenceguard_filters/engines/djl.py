from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.engines import vllm
from inferenceguard_filters.engines.generic import Generic

PROFILE = Generic(
    Engine.DJL,
    default_output={"completions": 16, "text_generation": 30},
    cuts_prompts=True,
    serves_long_embeddings=True,
    own_renderers=vllm.OWN_RENDERERS,
    answers_while_busy="/v1/models",
)
