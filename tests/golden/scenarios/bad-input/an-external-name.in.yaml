# It could lead anywhere.
use: [llama, guard]
apply:
- {kind: Service, metadata: {name: llama}, spec: {type: ExternalName}}
