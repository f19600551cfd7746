status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
    ancestors:
      Gateway edge/main:
        Accepted: True, Accepted
        Programmed: True, Programmed
        Limited: True, NoRetryOrQuarantine
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
attached: [EnvoyFilter in edge on main]
xds: {team/llama: {endpoints: ['10.0.0.1:8000']}}
---
attached: [EnvoyFilter in edge on main]
xds: {team/llama: {endpoints: ['10.0.0.1:8000']}}
--- {xds: {team/llama: {endpoints: ['10.0.0.1:8000']}}}
