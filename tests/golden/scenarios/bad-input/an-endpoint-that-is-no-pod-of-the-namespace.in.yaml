# Only a Pod's own address is used, whatever the slice says.
use: [llama, other-llama, guard]
apply:
- kind: EndpointSlice
  metadata: {name: llama}
  endpoints: [{addresses: [10.0.9.1]}, {addresses: [192.0.2.1], targetRef: {name: llama-a}}]
