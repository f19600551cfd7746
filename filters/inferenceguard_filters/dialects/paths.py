"""The engines' routes that are open to callers but are in no dialect.

The list comes from the sources of vLLM 0.35.0, SGLang 1.0.1, transformers 5.19.0, Ollama, llama.cpp, TGI, DJL Serving,
NeMo Export-Deploy, TensorRT-LLM and KServe.

A route that is in neither place is closed, so an admin route that an engine adds later is closed too. Each value is a
regular expression that Python and Envoy read alike.
"""


def any_of(*paths: str) -> str:
    """Any of these whole paths, with or without a final slash. KServe puts `/openai` before OpenAI's paths."""
    return f"(?:/openai)?(?:{'|'.join(paths)})/?"


UNCOUNTED = any_of(
    "/completions?|/infill|/embeddings?",
    "/v1/chat/completions/batch|/inference/v1/generate|/cohere/v2/chat|/vertex(_generate)?",
    "/v2/embed|/pooling|/encode",
    "/v1/models/[^/]+:(predict|explain)|/v2/models/[^/]+(/versions/[^/]+)?/infer",
)
"""POSTs that make text or embeddings, as the dialects do. A caller could use them to get round a limit on tokens."""

OTHER_WORK = any_of(
    "(/v[12])?/classify|/generative_scoring|/v1/(decisions|systemone)",
    "(/v1)?/audio/(transcriptions|translations|speech)|/tts",
    "/v1/images/(generations|edits|variations)|/v1/videos(/sync|/generations)?|/v1/meshes",
    "/v1/actions/generations|/v1/timeseries/forecast",
)
"""POSTs that run a model for something other than text or embeddings."""

UTILITIES = any_of(
    "(/v1)?/(de)?tokenize|/chat_tokenize|/apply-template",
    "/v1/messages/count_tokens|(/v1)?/(chat/completions|responses)/input_tokens",
    "(/v1/(chat/completions|completions|messages|responses)|/cohere/v2/chat)/(de)?render",
    "/parse_function_call|/separate_reasoning|/(open|close)_session",
    "/v1/chat/completions/control|/v1/streams/lookup|/api/show|/ping",
)
"""POSTs that run no model."""

UNJUDGED_WRITES = f"{UNCOUNTED}|{OTHER_WORK}|{UTILITIES}"

HEALTH = any_of("/|/ping|/readyz?|/liveness|/health(_generate)?|/v1/(triton_)?health|/v2/health/(live|ready)")
"""GETs that say whether the engine is up."""

DESCRIPTIONS = any_of(
    "/v[12]/models(/.+)?|/v2|/v1/timeseries/models|/v1/actions/metadata|/v1/videos",
    "/api/(tags|ps|status|version)|/version|/info|/props|/(get_)?model_info|/tokenizer_info",
    r"/docs(/[^/]+)?|(/api-doc)?/openapi\.json",
)
"""GETs that say what the engine serves."""

RESPONSES = any_of("(/v1)?/responses")
"""The dialect whose requests can follow on from a stored result."""

PICKED = any_of("/v1/(chat/completions|completions|embeddings|messages|responses)")
"""The dialects that endpoint pickers can read. llm-d's refuses a request of any other."""

STORED = any_of("/v1/responses/[^/]+(/input_items)?|/v1/(images|videos|meshes)/[^/]+(/content)?|/v1/stream")
"""GETs and DELETEs of a result, which only the replica that made it has."""

CANCEL = any_of("/v1/responses/[^/]+/cancel")
"""A POST about such a result."""

MAY_ACT = any_of(
    "(/v1)?/responses|/v1/messages",
    "/v1/videos(/generations)?|/v1/meshes|/(open|close)_session|/v1/chat/completions/control",
)
"""POSTs that can start a job or run the engine's own tools. Unread, one that reached a replica is never sent again."""

REALTIME = any_of("/v1/realtime|/v1/audio/speech/stream")
"""WebSockets for work other than text."""
