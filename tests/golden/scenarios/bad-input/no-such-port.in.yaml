# The message lists the TCP ports that there are.
use: [llama, guard]
apply:
- {kind: Service, metadata: {name: llama}, spec: {ports: [{port: 80}, {port: 8000, protocol: UDP}]}}
