# A Pod that has finished or is being deleted is no replica, although its endpoint is still there.
use: [four-addresses, guard]
apply:
- {kind: Pod, metadata: {name: running}, status: {podIP: 10.0.0.1}}
- {kind: Pod, metadata: {name: failed}, status: {podIP: 10.0.0.2, phase: Failed}}
- kind: Pod
  metadata:
    name: deleted
    deletionTimestamp: "2026-01-01T00:00:00Z"
  status: {podIP: 10.0.0.3}
