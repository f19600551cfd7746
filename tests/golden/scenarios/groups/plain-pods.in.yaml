# Each Pod is a replica. One that is not ready gets no requests.
use: [four-addresses, guard]
apply:
- {kind: Pod, metadata: {name: a}, spec: {nodeName: gpu-1}, status: {podIP: 10.0.0.1}}
- {kind: Pod, metadata: {name: b}, spec: {nodeName: gpu-2}, status: {podIP: 10.0.0.2}}
- {kind: Pod, metadata: {name: c}, status: {podIP: 10.0.0.3, conditions: [{type: Ready, status: "False"}]}}
