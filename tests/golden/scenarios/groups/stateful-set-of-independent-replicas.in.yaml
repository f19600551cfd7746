# Nothing says that these belong together.
use: [four-addresses, guard]
apply:
- kind: Pod
  metadata:
    name: big-0
    ownerReferences: [{kind: StatefulSet, name: big, controller: true}]
  status: {podIP: 10.0.0.1}
- kind: Pod
  metadata:
    name: big-1
    ownerReferences: [{kind: StatefulSet, name: big, controller: true}]
  status: {podIP: 10.0.0.2}
