from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.engines.generic import Generic

PROFILE = Generic(
    Engine.TENSORRT_LLM,
    serves_with_room=1,
    own_renderers=("gpt_oss",),
    answers_while_busy="/v1/models",
    batching_flag="`stream_interval: 5` in the file of --extra_llm_api_options",
)
