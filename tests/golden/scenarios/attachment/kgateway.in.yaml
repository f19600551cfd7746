# kgateway takes an extension and a policy.
settings: {attach: true}
use: [llama, processors, route, kgateway, attached-guard]
