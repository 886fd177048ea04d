{{/*
Whether each collector is on, as a dict. files/collectors.yaml lists them, and not .Values, because an upgrade with
--reuse-values keeps the old chart's values.

Values written for chart 0.1.0 narrow a release by naming the collectors to turn off, and cannot name later ones. So a
later collector that needs RBAC permissions is on by default only in a release that already diagnoses pods.
*/}}
{{- define "gpustall.collectors" -}}
{{- $given := default dict .Values.collectors }}
{{- $declared := .Files.Get "files/collectors.yaml" | fromYaml }}
{{- $on := dict }}
{{- range $name, $_ := $declared }}
{{- $choice := get $given $name }}
{{- $_ := set $on $name (ternary $choice (not $given.disableDefaults) (kindIs "bool" $choice)) }}
{{- end }}
{{- if not (or $on.scheduling $on.volcano $on.admission) }}
{{- range $name, $rules := omit $declared "slurm" "slinky" "keda" "scale_in" }}
{{- if and $rules (not (get $given $name)) }}{{ $_ := set $on $name false }}{{ end }}
{{- end }}
{{- end }}
{{- toYaml $on }}
{{- end }}

{{/* Each of the following is "true" or empty. */}}
{{- define "gpustall.readsKubernetes" -}}
{{- $rules := include "gpustall.rbacRules" . | fromYaml }}
{{- if or $rules.cluster $rules.namespaced }}true{{ end }}
{{- end }}

{{- define "gpustall.readsSlurm" -}}
{{- $given := .Values.slurm.urls }}
{{- range .Values.extraEnv }}{{ if eq .name "GPUSTALL_SLURM_URL" }}{{ $given = true }}{{ end }}{{ end }}
{{- if and (include "gpustall.collectors" . | fromYaml).slurm $given }}true{{ end }}
{{- end }}

{{/* An upgrade with --reuse-values can lack the whole `prometheus` section. */}}
{{- define "gpustall.readsPrometheus" -}}
{{- $given := (default dict .Values.prometheus).url }}
{{- range .Values.extraEnv }}{{ if eq .name "GPUSTALL_PROMETHEUS_URL" }}{{ $given = true }}{{ end }}{{ end }}
{{- range .Values.extraArgs }}{{ if hasPrefix "--prometheus.url" . }}{{ $given = true }}{{ end }}{{ end }}
{{- if $given }}true{{ end }}
{{- end }}

{{/* A collector that is turned on by name can also get its source from extraArgs. */}}
{{- define "gpustall.hasExporter" -}}
{{- $named := has true (values (omit (default dict .Values.collectors) "slurm" "slurm_queue" "disableDefaults")) }}
{{- if or $named (include "gpustall.readsKubernetes" .) (include "gpustall.readsSlurm" .) (include "gpustall.readsSlurmRest" .) }}true{{ end }}
{{- end }}

{{/* The timestamps and the relabelling go together: timestamps alone would keep an old pod's series for minutes. */}}
{{- define "gpustall.hasStableSeries" -}}
{{- $on := include "gpustall.collectors" . | fromYaml }}
{{- if and $on.slurm .Values.slurm.stableSeries .Values.serviceMonitor.enabled }}true{{ end }}
{{- end }}

{{- define "gpustall.readsSlurmRest" -}}
{{- $given := .Values.slurm.restUrl }}
{{- range .Values.extraEnv }}{{ if eq .name "GPUSTALL_SLURM_REST_URL" }}{{ $given = true }}{{ end }}{{ end }}
{{- if and (include "gpustall.collectors" . | fromYaml).slurm_queue $given }}true{{ end }}
{{- end }}
