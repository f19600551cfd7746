# Istio takes an EnvoyFilter beside the Gateway.
settings: {attach: true}
use: [llama, processors, route, istio, attached-guard]
