"""The headers by which engines, sidecars and routers are told of a worker, or tell of one."""

RANK = "x-data-parallel-rank"
"""It has vLLM or SGLang give the request to one of the ranks behind its port."""
PREFILLER = "x-prefiller-host-port"
"""It has llm-d's sidecar, before a decode worker, send the prompt to that prefill worker first."""
ROUTED_TO = "x-smg-routed-worker-id"
"""On an answer of SGLang's router, the worker that gave it."""
