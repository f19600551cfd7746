status:
  team/llama:
    Accepted: False, TargetNotFound. There is no Service llama in team. Create it.
    Programmed: True, PartiallyProgrammed. Only part of it is in force. See the Accepted condition.
    Counting: Unknown, Pending. Waiting for the engine or a processor.
    Healthy: False, NoReplicas
    Ready: False, NotAccepted
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: []}]
    readyReplicas: 0
warnings: [team/llama TargetNotFound]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: []}
  shared port: ['any host, any model -> team/llama']
