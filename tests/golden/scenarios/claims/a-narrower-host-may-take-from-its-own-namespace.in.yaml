# A team may divide its own traffic.
use: [llama]
apply:
- {kind: InferenceGuard, metadata: {name: wide}, spec: {hostnames: ["*.example.com"], model: {names: [llama]}}}
- {kind: InferenceGuard, metadata: {name: narrow}, spec: {hostnames: [a.example.com], model: {names: [llama]}}}
