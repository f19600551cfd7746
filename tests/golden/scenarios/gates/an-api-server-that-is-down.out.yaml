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
  team/llama: {endpoints: ['10.0.0.1:8000']}
  shared port: ['any host, any model -> team/llama']
---
status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: 'False, ReplicasQuarantined. Bad groups: 1 of 2. b: It failed the canary answer 9 times in a row (an answer about
      something else); a peer passed.'
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: [llama]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [a Healthy, b Quarantined]
warnings:
- team/llama CanaryFailed
- team/llama Quarantined
- team/b CanaryFailed
- team/b Quarantined
gates: {a: 'True, Admitted', b: 'False, Quarantined'}
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000']}
  shared port: ['any host, any model -> team/llama']
