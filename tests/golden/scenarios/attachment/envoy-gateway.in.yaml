# The guard gets a policy on its route, and claims nothing on the bundled gateway.
settings: {attach: true}
use: [llama, processors, route, envoy-gateway, attached-guard]
