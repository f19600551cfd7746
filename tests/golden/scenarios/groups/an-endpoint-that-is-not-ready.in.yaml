# The endpoint can hold a ready Pod back.
use: [llama, guard]
apply:
- kind: EndpointSlice
  metadata: {name: llama}
  endpoints: [{addresses: [10.0.0.1], conditions: {ready: false}}]
