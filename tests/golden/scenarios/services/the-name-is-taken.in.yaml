# Somebody else's Service is left alone, and gets no slice.
use: [llama, guard]
apply:
- {kind: Service, metadata: {name: llama-guarded}}
