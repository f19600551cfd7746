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
  team/asleep:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: Unknown, Pending. Waiting for the engine or a processor.
    Healthy: False, NoReplicas
    Ready: True, Ready
    address: http://asleep-guarded.team.svc:8000
    gatewayPort: 22718
    claims: [{hostname: '*', models: [asleep]}]
    readyReplicas: 0
    notes: ['The Service has no ready Pod in this namespace, so requests fall back.']
  team/itself:
    Accepted: False, Invalid. spec.fallback.guard names this guard itself. Name another.
    Programmed: True, PartiallyProgrammed. Only part of it is in force. See the Accepted condition.
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: False, NotAccepted
    address: http://itself-guarded.team.svc:8000
    gatewayPort: 26103
    claims: [{hostname: '*', models: [itself]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
  team/observer:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://observer-guarded.team.svc:8000
    gatewayPort: 24904
    claims: [{hostname: '*', models: [observer]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
  team/hopeful:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://hopeful-guarded.team.svc:8000
    gatewayPort: 28163
    claims: [{hostname: '*', models: [hopeful]}]
    readyReplicas: 1
    contextLength: 4096
    notes:
    - A request falls back only once, so one that fails on asleep does not go on to its fallback.
    replicas: [llama-a Unverified]
warnings: [team/itself Invalid]
services:
  team/llama-guarded: {port: 8000, targetPort: 20297}
  team/asleep-guarded: {port: 8000, targetPort: 22718}
  team/itself-guarded: {port: 8000, targetPort: 26103}
  team/observer-guarded: {port: 8000, targetPort: 24904}
  team/hopeful-guarded: {port: 8000, targetPort: 28163}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000']}
  team/asleep: {endpoints: []}
  team/itself: {endpoints: ['10.0.0.1:8000']}
  team/observer: {endpoints: ['10.0.0.1:8000'], enforce: false}
  team/hopeful: {endpoints: ['10.0.0.1:8000']}
  shared port:
  - any host, llama -> team/llama
  - any host, at once, asleep -> team/llama
  - any host, asleep -> team/asleep
  - any host, itself -> team/itself
  - any host, observer -> team/observer
  - any host, hopeful -> team/hopeful
