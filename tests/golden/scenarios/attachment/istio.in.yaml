# Istio takes an EnvoyFilter beside the Gateway. It stays for a drain after its guard has gone.
settings: {attach: true}
steps:
- use: [llama, processors, route, istio, attached-guard]
- delete: [InferenceGuard team/llama]
- wait: 60
