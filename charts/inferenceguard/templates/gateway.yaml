{{- $me := list . "gateway" }}
{{- $name := include "inferenceguard.name" . }}
{{- $gateway := .Values.gateway }}
{{- $attached := or .Values.attach.enabled .Values.attach.byHand }}
{{- $attachedTLS := and $attached .Values.attach.tlsSecret }}
{{- $files := (.Files.Glob "files/envoy/*").AsConfig | replace "OPERATOR_HOST" (include "inferenceguard.operatorHost" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "inferenceguard.metadata" $me | nindent 2 }}
data:
  {{- $files | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "inferenceguard.metadata" $me | nindent 2 }}
spec:
  {{- if not $gateway.autoscaling.enabled }}
  replicas: {{ $gateway.replicas }}
  {{- else if $live := lookup "apps/v1" "Deployment" .Release.Namespace (print $name "-gateway") }}
  # Removing the field would drop a running gateway to one pod.
  replicas: {{ $live.spec.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- include "inferenceguard.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "inferenceguard.labels" $me | fromYaml) $gateway.podLabels | toJson }}
      annotations: {{ merge (dict "checksum/envoy" (sha256sum $files)) $gateway.podAnnotations | toJson }}
    spec:
      {{- include "inferenceguard.pod" $me | nindent 6 }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add $gateway.shutdownDelaySeconds $gateway.drainSeconds 5 }}
      initContainers:
      # A native sidecar: it starts before Envoy, and is stopped only after Envoy has drained.
      - name: processor
        restartPolicy: Always
        {{- include "inferenceguard.container" (list . .Values.image) | nindent 8 }}
        args:
        - processor
        - --control-plane={{ include "inferenceguard.operatorHost" . }}:18000
        - --tls-folder=/etc/inferenceguard/tls
        - --node=$(POD_NAME)
        {{- range include "inferenceguard.workerAddresses" . | splitList " " }}
        - --listen={{ . }}
        {{- end }}
        - --metrics=0.0.0.0:9090
        {{- if $attached }}
        # Another gateway's streams break if the processor stops, and our Envoy's drain does not wait for them.
        - --attached-listen=0.0.0.0:9003
        {{- if $attachedTLS }}
        - --attached-tls-folder=/etc/inferenceguard/attached-tls
        {{- end }}
        - --drain-seconds={{ int $gateway.drainSeconds }}
        {{- else }}
        - --drain-seconds=1
        {{- end }}
        # A hub id is also a relative path, so the working folder is kept empty.
        workingDir: /var/empty
        env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: INFERENCEGUARD_FROM_CHART, value: "1"}  # Its errors then name the chart's values.
        {{- with .Values.tokenizers }}
        {{- if .hubTokenSecret.name }}
        - {name: HF_TOKEN, valueFrom: {secretKeyRef: {{ toJson .hubTokenSecret }}}}
        {{- end }}
        {{- if .hubEndpoint }}
        - {name: HF_ENDPOINT, value: {{ quote .hubEndpoint }}}
        {{- end }}
        {{- if .offline }}
        - {name: HF_HUB_OFFLINE, value: "1"}
        {{- end }}
        {{- end }}
        {{- with include "inferenceguard.quotaStore" . }}
        - {name: INFERENCEGUARD_QUOTA_STORE, value: {{ quote . }}}
        {{- if $.Values.quotas.passwordSecret.name }}
        - {name: INFERENCEGUARD_QUOTA_STORE_PASSWORD, valueFrom: {secretKeyRef: {{ toJson $.Values.quotas.passwordSecret }}}}
        {{- end }}
        {{- end }}
        {{- range $gateway.processor.env }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: 9090}
        {{- if $attached }}
        - {name: attached, containerPort: 9003}
        {{- end }}
        # The processor listens on loopback, so Envoy's health check of it answers for it.
        # That passes while any worker is well. The processor replaces the others itself.
        livenessProbe:
          httpGet: {path: /judging, port: 9901}
          initialDelaySeconds: 120
          terminationGracePeriodSeconds: 10  # One that has failed is not left to drain.
          timeoutSeconds: 5
          failureThreshold: 6
        resources: {{ include "inferenceguard.gatewayResources" (list . "processor") }}
        volumeMounts:
        - {name: tls, mountPath: /etc/inferenceguard/tls, readOnly: true}
        - {name: tmp, mountPath: /tmp}
        - {name: empty, mountPath: /var/empty, readOnly: true}
        {{- if $attachedTLS }}
        - {name: attached-tls, mountPath: /etc/inferenceguard/attached-tls, readOnly: true}
        {{- end }}
        {{- if .Values.tokenizers.volume }}
        - {name: tokenizers, mountPath: /tokenizers, readOnly: true}
        {{- end }}
      containers:
      - name: envoy
        {{- include "inferenceguard.container" (list . .Values.envoyImage) | nindent 8 }}
        command: [envoy]
        args:
        - --config-path
        - /etc/envoy/envoy.json
        - --service-node
        - $(POD_NAME)
        - --concurrency
        - {{ include "inferenceguard.envoyThreads" . | quote }}
        - --drain-time-s
        - {{ int $gateway.drainSeconds | quote }}
        - --drain-strategy
        - immediate
        - --log-level
        - warn
        - --file-flush-interval-msec
        - "500"
        - --disable-hot-restart
        - --config-yaml
        - '{layered_runtime: {layers: [{name: pod, static_layer: {inferenceguard.memory_bytes: "$(MEMORY_BYTES)"}}]}}'
        env:
        - {name: MEMORY_BYTES, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        ports:
        - {name: http, containerPort: 8080}
        - {name: envoy-metrics, containerPort: 9901}
        # A new pod waits for its config and its processor. After that, failurePolicy decides.
        startupProbe:
          httpGet: {path: /judging, port: envoy-metrics}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 3600
        readinessProbe:
          httpGet: {path: /ready, port: envoy-metrics}
          periodSeconds: 5
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /ready, port: envoy-metrics}
          timeoutSeconds: 10
          failureThreshold: 6
        lifecycle:
          preStop:
            exec:
              command: [bash, -c, {{ .Files.Get "files/drain.sh" | toJson }}, drain, {{ quote $gateway.shutdownDelaySeconds }}]
        resources: {{ include "inferenceguard.gatewayResources" (list . "envoy") }}
        volumeMounts:
        - {name: envoy, mountPath: /etc/envoy, readOnly: true}
        - {name: tls, mountPath: /etc/inferenceguard/tls, readOnly: true}
      volumes:
      - {name: envoy, configMap: {name: {{ $name }}-gateway}}
      - {name: tls, secret: {secretName: {{ $name }}-gateway-tls}}
      - {name: tmp, emptyDir: {}}
      - {name: empty, emptyDir: {}}
      {{- with $attachedTLS }}
      - {name: attached-tls, secret: {secretName: {{ quote . }}}}
      {{- end }}
      {{- with .Values.tokenizers.volume }}
      - {{ merge (dict "name" "tokenizers") . | toJson }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "inferenceguard.metadata" $me | nindent 2 }}
  annotations: {{ toJson $gateway.service.annotations }}
spec:
  type: {{ $gateway.service.type }}
  ipFamilies: [IPv4]
  selector:
    {{- include "inferenceguard.selector" $me | nindent 4 }}
  ports:
  - {name: http, port: {{ $gateway.service.port }}, targetPort: http, appProtocol: http}
