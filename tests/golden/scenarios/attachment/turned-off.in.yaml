# targetRefs has no effect unless the chart allows attaching.
use: [llama, processors, route, envoy-gateway, attached-guard]
