# Guards with different names share the port.
use: [llama]
apply:
- {kind: InferenceGuard, metadata: {name: chat}, spec: {model: {names: [chat, chat-lora]}}}
- {kind: InferenceGuard, metadata: {name: code}}
