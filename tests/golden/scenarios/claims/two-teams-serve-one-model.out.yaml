status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: [llama]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
  other/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://llama-guarded.other.svc:8000
    gatewayPort: 18703
    readyReplicas: 1
    contextLength: 4096
    notes:
    - The model name "llama" on any host is already claimed by the guard team/llama. This guard's own Service, in status.address,
      works regardless. To reach both guards at the shared address, give each of them hostnames that the other does not have.
    replicas: [llama-a Unverified]
services:
  team/llama-guarded: {port: 8000, targetPort: 20297}
  other/llama-guarded: {port: 8000, targetPort: 18703}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000']}
  other/llama: {endpoints: ['10.0.9.1:8000']}
  shared port: ['any host, any model -> team/llama']
---
status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims:
    - hostname: team.example
      models: [llama]
      since: '2026-01-01T00:00:11Z'
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
  other/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://llama-guarded.other.svc:8000
    gatewayPort: 18703
    claims:
    - hostname: other.example
      models: [llama]
      since: '2026-01-01T00:00:11Z'
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
services:
  team/llama-guarded: {port: 8000, targetPort: 20297}
  other/llama-guarded: {port: 8000, targetPort: 18703}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000']}
  other/llama: {endpoints: ['10.0.9.1:8000']}
  shared port:
  - other.example, llama -> other/llama
  - team.example, llama -> team/llama
  - team.example, any model -> team/llama
  - other.example, any model -> other/llama
