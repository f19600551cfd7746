# Helm values with which NVSentinel (https://github.com/NVIDIA/NVSentinel) acts on the guard's NodeSuspected Events.
# Name only a namespace that you trust: whoever can run pods or write Events there can get a node named.
# NVSentinel reports the node healthy again when the Event expires, after an hour by default.
# Both expressions are tested on real Events with the API server's CEL. NVSentinel itself was not run.
kubernetes-object-monitor:
  enabled: true
  policies:
  - name: inferenceguard-suspect-node
    enabled: true
    resource: {group: "", version: v1, kind: Event, namespace: models}
    predicate:
      expression: >-
        has(resource.reason) && resource.reason == "NodeSuspected" &&
        has(resource.related) && resource.related.kind == "Node"
    nodeAssociation:
      expression: >-
        has(resource.related) && has(resource.related.name) ? resource.related.name : ""
    healthEvent:
      componentClass: GPU
      isFatal: false
      message: Different model replicas have gone bad on this node
      recommendedAction: CONTACT_SUPPORT
      errorCode: [INFERENCEGUARD_NODE_SUSPECTED]
