status:
  team/llama:
    Accepted: False, AttachingOff. targetRefs has no effect, because attaching to other gateways is off. Ask for the chart's
      attach.enabled=true, or remove targetRefs and route to the guard's own Service.
    Programmed: False, NotAccepted
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: False, NotAccepted
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
warnings: [team/llama AttachingOff]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds: {team/llama: {endpoints: ['10.0.0.1:8000']}}
