# The processors are not told of it.
settings: {tokenizer_root: /tokenizers}
use: [llama]
apply:
- {kind: InferenceGuard, metadata: {name: llama}, spec: {model: {tokenizer: /tokenizers/../etc}}}
