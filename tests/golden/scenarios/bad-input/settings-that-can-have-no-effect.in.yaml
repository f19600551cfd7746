# Only the guard on-vllm gets no note.
use: [llama]
apply:
- kind: InferenceGuard
  metadata: {name: on-ollama}
  spec: {model: {names: [a], engine: Ollama, chatTemplate: hello}, responses: {resume: true}}
- kind: InferenceGuard
  metadata: {name: on-nemo}
  spec: {model: {names: [b], engine: NeMo}, responses: {checks: {prompt_truncated: Enforce}}}
- kind: InferenceGuard
  metadata: {name: on-vllm}
  spec: {model: {names: [c], engine: vLLM, chatTemplate: hello}, responses: {resume: true}}
- kind: InferenceGuard
  metadata: {name: at-odds}
  spec:
    model: {names: [d], engine: vLLM}
    responses: {resume: true, retries: 0, watch: FirstOutput, checks: {incomplete_response: Observe}}
