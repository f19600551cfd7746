# Each is known to the processors by its own rule.
settings: {attach: true}
use: [llama, processors, route, envoy-gateway]
apply:
- {kind: InferenceGuard, metadata: {name: big}, spec: {targetRefs: [{name: chat, sectionName: big}]}}
- {kind: InferenceGuard, metadata: {name: small}, spec: {targetRefs: [{name: chat, sectionName: small}]}}
