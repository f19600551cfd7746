# What the old Service said does not hold for the new one.
steps:
- use: [llama, guard]
- apply:
  - {kind: Service, metadata: {name: mistral}}
  - {kind: InferenceGuard, metadata: {name: llama}, spec: {backend: {service: {name: mistral, port: 8000}}}}
