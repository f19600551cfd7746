# The engine's own flag makes pairs of them.
use: [four-addresses, guard]
apply:
- kind: Pod
  metadata:
    name: big-0
    ownerReferences: [{kind: StatefulSet, name: big, controller: true}]
  spec: {containers: [{name: engine, args: [--nnodes=2]}]}
  status: {podIP: 10.0.0.1}
- kind: Pod
  metadata:
    name: big-1
    ownerReferences: [{kind: StatefulSet, name: big, controller: true}]
  spec: {containers: [{name: engine, args: [--nnodes=2]}]}
  status: {podIP: 10.0.0.2}
- kind: Pod
  metadata:
    name: big-2
    ownerReferences: [{kind: StatefulSet, name: big, controller: true}]
  spec: {containers: [{name: engine, args: [--nnodes=2]}]}
  status: {podIP: 10.0.0.3}
- kind: Pod
  metadata:
    name: big-3
    ownerReferences: [{kind: StatefulSet, name: big, controller: true}]
  spec: {containers: [{name: engine, args: [--nnodes=2]}]}
  status: {podIP: 10.0.0.4}
