# The policy and its routes stay while the operator cannot see the routes.
settings: {attach: true}
steps:
- use: [llama, processors, route, envoy-gateway, attached-guard]
- seconds: 600
  unlisted: {httproutes: forbidden}
