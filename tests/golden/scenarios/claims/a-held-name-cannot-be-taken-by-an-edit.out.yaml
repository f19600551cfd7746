status:
  team/old:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://old-guarded.team.svc:8000
    gatewayPort: 18660
    claims: [{hostname: '*', models: [old]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
  other/new:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://new-guarded.other.svc:8000
    gatewayPort: 20959
    claims: [{hostname: '*', models: [new]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
services:
  team/old-guarded: {port: 8000, targetPort: 18660}
  other/new-guarded: {port: 8000, targetPort: 20959}
xds:
  team/old: {endpoints: ['10.0.0.1:8000']}
  other/new: {endpoints: ['10.0.9.1:8000']}
  shared port: ['any host, old -> team/old', 'any host, new -> other/new']
---
status:
  team/old:
    Accepted: False, Conflicted. The model name "new" on any host is already claimed by the guard other/new. This guard's
      own Service, in status.address, works regardless. To reach both guards at the shared address, give each of them hostnames
      that the other does not have.
    Programmed: True, PartiallyProgrammed. Only part of it is in force. See the Accepted condition.
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: False, NotAccepted
    address: http://old-guarded.team.svc:8000
    gatewayPort: 18660
    claims: [{hostname: '*', models: [old]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
  other/new:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://new-guarded.other.svc:8000
    gatewayPort: 20959
    claims: [{hostname: '*', models: [new]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
warnings: [team/old Conflicted]
services:
  team/old-guarded: {port: 8000, targetPort: 18660}
  other/new-guarded: {port: 8000, targetPort: 20959}
xds:
  team/old: {endpoints: ['10.0.0.1:8000']}
  other/new: {endpoints: ['10.0.9.1:8000']}
  shared port: ['any host, old -> team/old', 'any host, new -> other/new']
