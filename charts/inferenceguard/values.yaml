# What the names of the chart's objects start with. Empty means the release's name.
fullnameOverride: ""

# The operator and the processor. Build it from the Dockerfile and push it: see docs/deployment.md.
image:
  repository: inferenceguard
  tag: ""  # Empty means the chart's appVersion.
  digest: ""
  pullPolicy: IfNotPresent
# Envoy 1.40 or later, with bash, which drains it. The distroless variant has none.
envoyImage:
  repository: envoyproxy/envoy
  tag: v1.40.2
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The namespaces whose guards may use the gateway. Globs such as team-* work.
# With names alone, the operator gets a Role in each, and no rights in other namespaces: see docs/security.md.
allowedNamespaces: ["*"]

crds:
  install: true  # And upgrade with the release.
  keep: true  # An uninstall leaves the CRD, and so every guard.

tokenizers:
  # A Secret in the release's namespace with a Hugging Face token, for gated models. Every guard may use it.
  hubTokenSecret:
    name: ""
    key: token
  hubEndpoint: ""  # A mirror of the hub.
  # Any volume source, such as {persistentVolumeClaim: {claimName: tokenizers}}. It is mounted at /tokenizers.
  volume: {}
  offline: false  # Never call the hub: the id org/model means /tokenizers/org/model.

# Where quota counters live. With neither an address nor Valkey, each gateway pod counts by itself.
quotas:
  address: ""  # Your Valkey or Redis, as redis://HOST:PORT, or rediss:// for TLS.
  # A Secret in the release's namespace. The bundled Valkey needs one, and takes its own password from it.
  passwordSecret:
    name: ""
    key: password
  valkey:
    enabled: false  # One pod, which keeps counters in memory only.
    image:
      repository: valkey/valkey
      tag: 9.1.0-alpine
      digest: ""
      pullPolicy: IfNotPresent
    maxMemory: 128mb
    resources:
      requests: {cpu: 50m, memory: 64Mi}
      limits: {memory: 256Mi}
    nodeSelector: {}
    tolerations: []
    affinity: {}
    priorityClassName: ""

# Guards on a gateway of your own: see docs/gateways.md.
attach:
  # For spec.targetRefs. It lets the operator write gateway policies and EnvoyFilters.
  enabled: false
  # Where your Gateways are. Those rights hold in every namespace, unless this and allowedNamespaces have only names.
  gatewayNamespaces: ["*"]
  byHand: false  # Opens the processors' Service to any pod, for an Envoy that you configure. It grants no rights.
  clusterDomain: cluster.local  # Istio knows that Service by its full name.
  # A Secret in the release's namespace with tls.crt, tls.key and ca.crt. The processors then serve only gateways that
  # have a certificate from that authority: see docs/security.md.
  tlsSecret: ""

webhook:
  enabled: true
  warnOnWorkloads: true  # Deployments, StatefulSets and LeaderWorkerSets.

certManager:
  enabled: false  # Otherwise the operator makes its own certificates.

networkPolicy:
  enabled: false
  gatewayFrom: []  # NetworkPolicy peers that may send requests. Empty means anyone.
  attachFrom: []  # Pods that may call the processors. Empty means gatewayFrom, or else the attached gateways.
  metricsFrom: []  # Those that may read metrics. Empty means anyone.

# These need the Prometheus Operator, and Grafana's dashboard sidecar.
monitoring:
  podMonitors:
    enabled: false
    interval: 30s
    labels: {}  # Those that your Prometheus selects by, such as {release: kube-prometheus-stack}.
  alerts:
    enabled: false
    labels: {}
    runbookURL: docs/troubleshooting.md  # Where you publish that page. Each alert links to a section of it.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

tracing:
  # HOST:PORT of an OpenTelemetry collector that takes OTLP over gRPC, without TLS. Empty means no spans.
  collector: ""

# For every pod. Where the platform assigns users, as OpenShift does, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

operator:
  replicas: 2
  readSecrets: true  # False takes away its right to list Secrets, and backend.apiKeySecretRef with it.
  allowRestart: false  # Lets it evict Pods, for guards whose health.action is Restart.
  # Lets it write Pods' status, for the readiness gate. That needs no gateway.replicas: see docs/rollouts.md.
  allowReadinessGate: false
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

gateway:
  replicas: 2
  # Processors in each pod. Each carries up to 6,000 streamed tokens a second, on 1.6 cores with Envoy's share.
  # Envoy's threads, the resources and the autoscaler follow it. Empty means 4, or 1 if you set processor.resources.
  workers: null
  drainSeconds: 600  # The longest that open requests get when a pod stops or their guard is deleted.
  shutdownDelaySeconds: 10  # How long a stopping pod still takes connections, while Services forget it.
  service:
    type: ClusterIP
    port: 80
    annotations: {}
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    processorCPU: 600m  # The average to aim for, for each worker. One sheds judging at about 900m.
  envoy:
    concurrency: null  # Empty means a thread for each worker, and at least 2.
    resources: {}  # Merged over those in docs/performance.md.
  processor:
    env: []  # Such as HTTPS_PROXY, for the hub.
    resources: {}  # For all the workers together. Merged over those in docs/performance.md.
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
