status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: True, ReplicasHealthy. No group is known to be bad.
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: [llama]}]
    readyReplicas: 2
    contextLength: 4096
    replicas: [a Healthy, b Healthy]
gates: {a: 'True, Admitted', b: 'True, Admitted'}
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000', '10.0.0.2:8000']}
  shared port: ['any host, any model -> team/llama']
---
status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: 'False, ReplicasHeld. Held groups: 1 of 3. c: It does not pass the canary answer (an answer about something else).'
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: [llama]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [a Healthy, b Quarantined, c Held]
warnings:
- team/llama Held
- team/c Held
- team/llama CanaryFailed
- team/llama Quarantined
- team/llama CanaryFailed
- team/b CanaryFailed
- team/b Quarantined
- team/c CanaryFailed
gates: {a: 'True, Admitted', b: 'False, Quarantined', c: 'False, Held'}
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000']}
  shared port: ['any host, any model -> team/llama']
---
status:
  team/llama:
    Accepted: False, TargetNotFound. The Service llama has no port 8000. It has 80.
    Programmed: True, PartiallyProgrammed. Only part of it is in force. See the Accepted condition.
    Counting: True, Exact
    Healthy: False, NoReplicas
    Ready: False, NotAccepted
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: [llama]}]
    readyReplicas: 0
    contextLength: 4096
warnings: [team/llama TargetNotFound, team/llama NoReplicas]
gates: {a: 'True, Admitted', b: 'False, Quarantined', c: 'False, Held'}
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: []}
  shared port: ['any host, any model -> team/llama']
---
status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: 'False, ReplicasHeld. Held groups: 1 of 3. c: It does not pass the canary answer (an answer about something else).'
    Ready: True, Ready
    address: http://llama-guarded.team.svc:80
    gatewayPort: 20297
    claims: [{hostname: '*', models: [llama]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [a Healthy, b Quarantined, c Held]
gates: {a: 'True, Admitted', b: 'False, Quarantined', c: 'False, Held'}
services: {team/llama-guarded: {port: 80, targetPort: 20297}}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000']}
  shared port: ['any host, any model -> team/llama']
