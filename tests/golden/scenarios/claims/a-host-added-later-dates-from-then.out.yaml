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
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000']}
  shared port:
  - a.example.com, llama -> team/llama
  - a.example.com, any model -> team/llama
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
    - {hostname: a.example.com, models: [llama]}
    - hostname: b.example.com
      models: [llama]
      since: '2026-01-01T01:00:06Z'
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000']}
  shared port:
  - a.example.com, llama -> team/llama
  - b.example.com, llama -> team/llama
  - a.example.com, any model -> team/llama
  - b.example.com, any model -> team/llama
