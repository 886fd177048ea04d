{{- /* Refuses values that the schema allows singly and that cannot work together. It renders nothing. */}}
{{- $values := .Values }}

{{- $chosen := default dict $values.collectors }}
{{- if and $values.slurm.restUrl $chosen.disableDefaults (not (kindIs "bool" $chosen.slurm_queue)) }}
{{- fail "slurm.restUrl is set, but collectors.disableDefaults turns its collector off. Set collectors.slurm_queue." }}
{{- end }}

{{- if and $values.legacyRules.enabled (include "gpustall.readsSlurm" .) (has "legacy" $values.slurm.names) }}
{{- fail "legacyRules.enabled would record the legacy Slurm names that gpustall also serves, and KEDA fails on two series. Turn it off, or take legacy out of slurm.names." }}
{{- end }}

{{- if not (or (include "gpustall.hasExporter" .) $values.node.enabled $values.prometheusRule.enabled $values.legacyRules.enabled $values.dashboards.enabled $values.alertmanagerConfig.enabled) }}
{{- fail "There is nothing to install: turn on a collector (slurm also needs slurm.urls) or node.enabled." }}
{{- end }}

{{- if and $values.web.configSecret.name (not $values.web.tls) }}
{{- fail "web.configSecret needs web.tls, so that the probes match the file: none, server or mutual." }}
{{- end }}
{{- if and (has $values.web.tls (list "server" "mutual")) (not $values.web.configSecret.name) }}
{{- fail "web.tls needs web.configSecret.name." }}
{{- end }}

{{- $prometheus := default dict $values.prometheus }}
{{- if and (or ($prometheus.tokenSecret).name ($prometheus.caSecret).name) (not (include "gpustall.readsPrometheus" .)) }}
{{- fail "prometheus.tokenSecret and prometheus.caSecret need prometheus.url." }}
{{- end }}

{{- if and $values.podMonitor.enabled (not $values.node.enabled) }}
{{- fail "podMonitor.enabled scrapes the NVML probe, so it needs node.enabled. To scrape the exporter, set serviceMonitor.enabled." }}
{{- end }}

{{- if and $values.rbac.create (include "gpustall.readsKubernetes" .) (not $values.serviceAccount.create) (not $values.serviceAccount.name) }}
{{- fail "Without serviceAccount.create, set serviceAccount.name. Otherwise the roles would be bound to the namespace's default service account." }}
{{- end }}

{{- /* RBAC, the probes and the checks above follow these values, and would not follow a flag or its variable. */}}
{{- $owners := dict
  "collector." "collectors" "kube.namespace" "namespaces" "slurm.url" "slurm.urls" "slurm.names" "slurm.names"
  "failure.read-logs" "failure.readLogs"
  "volcano.namespace" "volcano.namespace" "web.config.file" "web.configSecret" "web.listen-address" "service.port" }}
{{- range $flag, $value := $owners }}
{{- range concat $values.extraArgs $values.node.extraArgs }}
{{- if or (hasPrefix (printf "--%s" $flag) .) (hasPrefix (printf "--no-%s" $flag) .) }}
{{- fail (printf "The chart sets %s itself: use the value %s instead of extraArgs." (splitList "=" . | first) $value) }}
{{- end }}
{{- end }}
{{- $variable := printf "GPUSTALL_%s" ($flag | replace "." "_" | replace "-" "_" | upper) }}
{{- range concat $values.extraEnv $values.node.extraEnv }}
{{- if and (hasPrefix $variable .name) (ne $flag "slurm.url") }}
{{- fail (printf "The chart sets %s itself: use the value %s instead of extraEnv." .name $value) }}
{{- end }}
{{- end }}
{{- end }}
