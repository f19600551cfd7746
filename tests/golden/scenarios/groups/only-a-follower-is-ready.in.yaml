# It never stands in for its leader, and the note says why nothing serves.
use: [four-addresses, guard]
apply:
- kind: Pod
  metadata:
    name: big-0
    labels:
      leaderworkerset.sigs.k8s.io/name: big
      leaderworkerset.sigs.k8s.io/group-index: "0"
      leaderworkerset.sigs.k8s.io/worker-index: "0"
  status: {podIP: 10.0.0.1, conditions: [{type: Ready, status: "False"}]}
- kind: Pod
  metadata:
    name: big-0-1
    labels:
      leaderworkerset.sigs.k8s.io/name: big
      leaderworkerset.sigs.k8s.io/group-index: "0"
      leaderworkerset.sigs.k8s.io/worker-index: "1"
  status: {podIP: 10.0.0.2}
