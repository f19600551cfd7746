# It has an address but no Ready condition yet, and its endpoint does not say either.
use: [four-addresses, guard]
apply:
- {kind: Pod, metadata: {name: running}, status: {podIP: 10.0.0.1}}
- {kind: Pod, metadata: {name: pending}, status: {podIP: 10.0.0.2, phase: Pending, conditions: []}}
