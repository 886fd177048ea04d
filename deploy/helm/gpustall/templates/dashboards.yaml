{{- $own := .Values.dashboards }}
{{- if $own.enabled }}
{{- $default := (.Files.Get "files/defaults.yaml" | fromYaml).settings.statusPageUrl }}
{{- $statusPage := (.Values.prometheusRule.settings | default dict).statusPageUrl | default $default | trimSuffix "/" }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
{{- $stem := base $path | trimSuffix ".json" | trimPrefix "gpustall-" }}
{{- $name := printf "%s-dashboard-%s" (include "gpustall.fullname" $) ($stem | replace "_" "-") }}
---
apiVersion: v1
kind: ConfigMap
{{ include "gpustall.metadata" (dict "root" $ "name" $name "namespace" $own.namespace "labels" $own.labels "annotations" $own.annotations) }}
data:
  {{- /* Grafana's sidecar writes every ConfigMap's keys into one directory, so they need a prefix. */}}
  gpustall-{{ $stem }}.json: |
    {{- $.Files.Get $path | replace (toJson $default) (toJson $statusPage) | trim | nindent 4 }}
{{- end }}
{{- end }}
