# No Secret, then the wrong key, then "two words", then "sesame" and a newline.
steps:
- use: [llama]
  apply:
  - kind: InferenceGuard
    metadata: {name: llama}
    spec: {backend: {service: {name: llama, port: 8000}, apiKeySecretRef: {name: key}}}
- apply:
  - {kind: Secret, metadata: {name: key}, data: {token: c2VzYW1l}}
- apply:
  - {kind: Secret, metadata: {name: key}, data: {api-key: dHdvIHdvcmRz}}
- apply:
  - {kind: Secret, metadata: {name: key}, data: {api-key: c2VzYW1lCg==}}
