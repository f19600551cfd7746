# Its objects go after a drain of 70 s, and its routes 30 s later. Like any guard's, its policy then stays 10 s more.
settings: {attach: true}
steps:
- use: [llama, processors, route, envoy-gateway, attached-guard]
- delete: [InferenceGuard team/llama]
- wait: 67
- wait: 39
- wait: 4
