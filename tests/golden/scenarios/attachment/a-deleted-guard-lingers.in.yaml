# Its objects go at once, and its policy and routes 30 s later.
settings: {attach: true}
steps:
- use: [llama, processors, route, envoy-gateway, attached-guard]
- delete: [InferenceGuard team/llama]
- seconds: 29
- seconds: 2
