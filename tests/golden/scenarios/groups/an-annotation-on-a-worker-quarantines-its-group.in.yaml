# The leader is taken out of rotation.
use: [four-addresses, guard]
apply:
- kind: Pod
  metadata:
    name: big-0
    labels:
      leaderworkerset.sigs.k8s.io/name: big
      leaderworkerset.sigs.k8s.io/group-index: "0"
      leaderworkerset.sigs.k8s.io/worker-index: "0"
  status: {podIP: 10.0.0.1}
- kind: Pod
  metadata:
    name: big-0-1
    labels:
      leaderworkerset.sigs.k8s.io/name: big
      leaderworkerset.sigs.k8s.io/group-index: "0"
      leaderworkerset.sigs.k8s.io/worker-index: "1"
    annotations: {inferenceguard.io/quarantine: "true"}
  status: {podIP: 10.0.0.2}
- kind: Pod
  metadata:
    name: big-1
    labels:
      leaderworkerset.sigs.k8s.io/name: big
      leaderworkerset.sigs.k8s.io/group-index: "1"
      leaderworkerset.sigs.k8s.io/worker-index: "0"
  status: {podIP: 10.0.0.3}
