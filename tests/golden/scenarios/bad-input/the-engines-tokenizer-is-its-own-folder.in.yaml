# That is not the user's mistake, so it is only a note.
use: [llama]
apply:
- kind: InferenceGuard
  metadata: {name: llama}
  status: {discovered: {service: "llama:8000", names: [llama], contextLength: 4096, tokenizer: /models/llama}}
