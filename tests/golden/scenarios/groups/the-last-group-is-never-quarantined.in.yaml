# Both are annotated, and one stays in rotation.
use: [four-addresses, guard]
apply:
- kind: Pod
  metadata:
    name: a
    annotations: {inferenceguard.io/quarantine: "true"}
  status: {podIP: 10.0.0.1}
- kind: Pod
  metadata:
    name: b
    annotations: {inferenceguard.io/quarantine: "true"}
  status: {podIP: 10.0.0.2}
