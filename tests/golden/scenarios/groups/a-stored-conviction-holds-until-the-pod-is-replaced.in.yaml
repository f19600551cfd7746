# A new operator reads it from status. A new Pod of the same name starts with a clean record.
steps:
- use: [four-addresses]
  apply:
  - {kind: Pod, metadata: {name: a}, status: {podIP: 10.0.0.1}}
  - {kind: Pod, metadata: {name: b}, status: {podIP: 10.0.0.2}}
  - kind: InferenceGuard
    metadata: {name: llama}
    status:
      health:
        quarantined: [uid-b-team]
        groups:
        - uid: uid-b-team
          strikes: 1
          conviction: {reason: CanaryFailed, evidence: It failed., since: 0, heldUntil: 2000000000}
- delete: [Pod team/b]
- apply:
  - kind: Pod
    metadata:
      name: b
      uid: uid-of-the-new-pod
    status: {podIP: 10.0.0.2}
