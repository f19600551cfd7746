# The status names the CRD.
settings: {attach: true}
use: [llama, processors, route, envoy-gateway, attached-guard]
absent: [envoyextensionpolicies]
