status:
  team/llama:
    Accepted: False, Invalid. spec.model.tokenizer must be a Hugging Face id or a folder under /tokenizers.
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
