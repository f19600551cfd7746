# The conviction is reported, and the replica stays in rotation.
use: [four-addresses]
apply:
- {kind: Pod, metadata: {name: a}, status: {podIP: 10.0.0.1}}
- {kind: Pod, metadata: {name: b}, status: {podIP: 10.0.0.2}}
- kind: InferenceGuard
  metadata: {name: llama}
  spec: {mode: Observe}
  status:
    health:
      quarantined: [uid-b-team]
      groups:
      - uid: uid-b-team
        strikes: 1
        conviction: {reason: CanaryFailed, evidence: It failed., since: 0, heldUntil: 2000000000}
