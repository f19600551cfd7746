status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: a.example.com, models: [llama]}]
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
    claims: [{hostname: b.example.com, models: [llama]}]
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
  - a.example.com, llama -> team/llama
  - b.example.com, llama -> other/llama
  - a.example.com, any model -> team/llama
  - b.example.com, any model -> other/llama
