# Its objects go at once, and its routes 30 s later. Like any guard's, its policy then stays for 10 s more.
settings: {attach: true}
steps:
- use: [llama, processors, route, envoy-gateway, attached-guard]
- delete: [InferenceGuard team/llama]
- wait: 37
- wait: 4
