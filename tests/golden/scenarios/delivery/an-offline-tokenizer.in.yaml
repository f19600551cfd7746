# A hub id names a folder under the root.
settings: {tokenizer_root: /tokenizers, offline: true}
use: [llama]
apply:
- {kind: InferenceGuard, metadata: {name: llama}, spec: {model: {tokenizer: org/llama@v2}}}
