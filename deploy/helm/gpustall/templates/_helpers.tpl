{{- define "gpustall.name" -}}
{{ default .Chart.Name .Values.nameOverride | trunc 58 | trimSuffix "-" }}
{{- end }}

{{/* Short enough to leave room for "-node" in a label's 63 characters. */}}
{{- define "gpustall.fullname" -}}
{{- $name := include "gpustall.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- default $joined .Values.fullnameOverride | trunc 58 | trimSuffix "-" }}
{{- end }}

{{- define "gpustall.namespace" -}}
{{ default .Release.Namespace .Values.namespaceOverride }}
{{- end }}

{{- define "gpustall.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (ternary (include "gpustall.fullname" .) "default" .Values.serviceAccount.create) }}
{{- end }}

{{- define "gpustall.image" -}}
{{- $image := .Values.image }}
{{- if $image.digest }}{{ $image.repository }}@{{ $image.digest }}
{{- else }}{{ $image.repository }}:{{ default .Chart.AppVersion $image.tag }}
{{- end }}
{{- end }}

{{/* This and the next two take a dict of `root` and, for the probe's objects, `node: true`. */}}
{{- define "gpustall.selectorLabels" -}}
app.kubernetes.io/name: {{ printf "%s%s" (include "gpustall.name" .root) (ternary "-node" "" (not (empty .node))) | quote }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- end }}

{{/* Also takes `labels`, which cannot replace the selector's. */}}
{{- define "gpustall.labels" -}}
{{- $labels := dict
  "app.kubernetes.io/part-of" "gpustall"
  "app.kubernetes.io/version" .root.Chart.AppVersion
  "app.kubernetes.io/managed-by" .root.Release.Service
  "helm.sh/chart" (printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_") }}
{{- $selector := include "gpustall.selectorLabels" . | fromYaml }}
{{- mergeOverwrite $labels .root.Values.commonLabels (default dict .labels) $selector | toYaml }}
{{- end }}

{{/* Also takes `name`, `namespace`, `labels`, `annotations` and `clusterScoped`. */}}
{{- define "gpustall.metadata" -}}
{{- $name := printf "%s%s" (include "gpustall.fullname" .root) (ternary "-node" "" (not (empty .node))) -}}
metadata:
  name: {{ default $name .name | quote }}
  {{- if not .clusterScoped }}
  namespace: {{ default (include "gpustall.namespace" .root) .namespace | quote }}
  {{- end }}
  labels:
    {{- include "gpustall.labels" . | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* The metadata of an object that the Prometheus Operator selects by its labels. */}}
{{- define "gpustall.operatorMetadata" -}}
{{- $labels := deepCopy .labels }}
{{- with .root.Values.prometheusRelease }}{{ $labels = merge $labels (dict "release" .) }}{{ end }}
{{- include "gpustall.metadata" (set . "labels" $labels) }}
{{- end }}
