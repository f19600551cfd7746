{{- /* A template, because Helm never upgrades what is in a chart's crds folder. */}}
{{- if include "inferenceguard.crdIsTheirs" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "inferenceguard.metadata" (list . "external-crd") | nindent 2 }}
data:
  note: The CRD was applied before this release was installed, so the release does not manage it.
{{- else if .Values.crds.install }}
{{- $crd := .Files.Get "files/crd.yaml" | fromYaml }}
{{- if .Values.crds.keep }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- $_ := set $crd.metadata "annotations" $keep }}
{{- end }}
{{ toYaml $crd }}
{{- end }}
