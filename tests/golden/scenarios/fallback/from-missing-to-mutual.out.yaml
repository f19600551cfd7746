status:
  other/big:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://big-guarded.other.svc:8000
    gatewayPort: 15338
    claims: [{hostname: '*', models: [big]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
  team/small:
    Accepted: False, TargetNotFound. There is no valid guard big in team to fall back on. Create it.
    Programmed: True, PartiallyProgrammed. Only part of it is in force. See the Accepted condition.
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: False, NotAccepted
    address: http://small-guarded.team.svc:8000
    gatewayPort: 11877
    claims: [{hostname: '*', models: [small]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
warnings: [team/small TargetNotFound]
services:
  other/big-guarded: {port: 8000, targetPort: 15338}
  team/small-guarded: {port: 8000, targetPort: 11877}
xds:
  other/big: {endpoints: ['10.0.9.1:8000']}
  team/small: {endpoints: ['10.0.0.1:8000']}
  shared port: ['any host, big -> other/big', 'any host, small -> team/small']
---
status:
  team/small:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://small-guarded.team.svc:8000
    gatewayPort: 11877
    claims: [{hostname: '*', models: [small]}]
    readyReplicas: 1
    contextLength: 4096
    notes:
    - A request falls back only once, so one that fails on big does not go on to its fallback.
    - A request that falls back has the budget of big. Set its budget.maxOutputTokens to 100 too.
    replicas: [llama-a Unverified]
  team/big:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://big-guarded.team.svc:8000
    gatewayPort: 12828
    claims: [{hostname: '*', models: [big]}]
    readyReplicas: 1
    contextLength: 4096
    notes:
    - A request falls back only once, so one that fails on small does not go on to its fallback.
    replicas: [llama-a Unverified]
services:
  team/small-guarded: {port: 8000, targetPort: 11877}
  team/big-guarded: {port: 8000, targetPort: 12828}
xds:
  team/small: {endpoints: ['10.0.0.1:8000']}
  team/big: {endpoints: ['10.0.0.1:8000']}
  other/big: {endpoints: ['10.0.9.1:8000']}
  shared port:
  - any host, after a failure, small -> team/big
  - any host, small -> team/small
  - any host, after a failure, big -> team/small
  - any host, big -> team/big
