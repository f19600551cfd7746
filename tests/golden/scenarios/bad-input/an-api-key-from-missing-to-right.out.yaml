status:
  team/llama:
    Accepted: False, SecretNotFound. There is no Secret key in team with the label inferenceguard.io/api-key=true.
    Programmed: True, PartiallyProgrammed. Only part of it is in force. See the Accepted condition.
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: False, NotAccepted
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: [llama]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
warnings: [team/llama SecretNotFound]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000']}
  shared port: ['any host, any model -> team/llama']
---
status:
  team/llama:
    Accepted: False, SecretNotFound. The Secret key has no key api-key.
    Programmed: True, PartiallyProgrammed. Only part of it is in force. See the Accepted condition.
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: False, NotAccepted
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
    Accepted: False, Invalid. api-key in the Secret key must be one word of printable ASCII.
    Programmed: True, PartiallyProgrammed. Only part of it is in force. See the Accepted condition.
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: False, NotAccepted
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: [llama]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
warnings: [team/llama Invalid]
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
  team/llama: {endpoints: ['10.0.0.1:8000'], apiKey: sesame}
  shared port: ['any host, any model -> team/llama']
