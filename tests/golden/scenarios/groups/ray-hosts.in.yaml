# Ray's own label says which host serves.
use: [four-addresses, guard]
apply:
- kind: Pod
  metadata:
    name: w0
    labels:
      ray.io/cluster: ray
      ray.io/worker-group-replica-name: gpu-x
      ray.io/replica-host-index: "0"
      ray.io/serve: "false"
  status: {podIP: 10.0.0.1}
- kind: Pod
  metadata:
    name: w1
    labels:
      ray.io/cluster: ray
      ray.io/worker-group-replica-name: gpu-x
      ray.io/replica-host-index: "1"
      ray.io/serve: "true"
  status: {podIP: 10.0.0.2}
