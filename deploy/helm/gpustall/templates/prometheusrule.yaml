{{- $own := .Values.prometheusRule }}
{{- if $own.enabled }}
{{- $expectsExporter := or (include "gpustall.hasExporter" .) $own.settings.serveSelector }}
{{- /* Client-side `kubectl apply` copies an object into an annotation of at most 256 KiB, so larger rules are split. */}}
{{- $maxBytes := mul 230 1024 }}
{{- $parts := list }}
{{- $groups := list }}
{{- range (include "gpustall.tunedFile" (dict "root" . "file" "rules.yaml") | fromYaml).groups }}
{{- $kept := list }}
{{- range $rule := .rules }}
{{- $given := get $own.alerts (default "" $rule.alert) | default dict }}
{{- $byDefault := or $expectsExporter (ne (default "" $rule.alert) "GpustallDown") }}
{{- if ternary $given.enabled $byDefault (hasKey $given "enabled") }}
{{- if $rule.alert }}
{{- $_ := set $rule "labels" (mergeOverwrite (deepCopy $own.alertLabels) (default dict $given.labels) $rule.labels) }}
{{- end }}
{{- $kept = append $kept $rule }}
{{- end }}
{{- end }}
{{- if $kept }}
{{- $group := set . "rules" $kept }}
{{- if gt (len (toJson (append $groups $group))) $maxBytes }}
{{- $parts = append $parts $groups }}
{{- $groups = list }}
{{- end }}
{{- $groups = append $groups $group }}
{{- end }}
{{- end }}
{{- range $index, $part := append $parts $groups }}
{{- $name := printf "%s%s" (include "gpustall.fullname" $) (ternary "" (printf "-%d" (add1 $index)) (eq $index 0)) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "gpustall.operatorMetadata" (dict "root" $ "name" $name "labels" $own.labels) }}
spec:
  groups:
    {{- toYaml $part | nindent 4 }}
{{- end }}
{{- end }}
{{- if .Values.legacyRules.enabled }}
{{- $name := printf "%s-legacy-names" (include "gpustall.fullname" .) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "gpustall.operatorMetadata" (dict "root" . "name" $name "labels" .Values.legacyRules.labels) }}
spec:
  {{- include "gpustall.tunedFile" (dict "root" . "file" "legacy-rules.yaml") | nindent 2 }}
{{- end }}
