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
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000']}
  shared port: ['any host, any model -> team/llama']
---
status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: Unknown, Pending. Waiting for the engine or a processor.
    Healthy: False, NoReplicas
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: []}]
    readyReplicas: 0
    notes: ['The Service has no ready Pod in this namespace, so requests get a 503.']
warnings: [team/llama NoReplicas]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: []}
  shared port: ['any host, any model -> team/llama']
