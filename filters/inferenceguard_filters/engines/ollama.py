from dataclasses import replace

from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_filters.engines.generic import Generic

PROFILE = Generic(
    Engine.OLLAMA,
    serves_with_room=1,
    limit_fields=("max_tokens",),
    cuts_prompts=True,
    serves_long_embeddings=True,
    takes_own_window=True,
    busy_route="/api/ps",
    answers_while_busy="/v1/models",
    takes_probes=False,
    uses_chat_template=False,
    tokenizer_as_file=True,
)
# Before 0.4, and in 0.30.0, its count of a prompt leaves out what it had cached.
VERSIONS = (
    replace(PROFILE, reports_tokens=False),
    replace(PROFILE, since=(0, 4)),
    replace(PROFILE, since=(0, 30), reports_tokens=False),
    replace(PROFILE, since=(0, 30, 1)),
)
