{{/* These values are newer than chart 0.1.0, so an upgrade with --reuse-values has no defaults for them. */}}
{{- define "gpustall.slinkyToken" -}}
{{- $key := dict "name" "slurm-auth-jwt" "key" "jwt.key" }}
{{- $defaults := dict "username" "nobody" "lifetime" "15m" "keyField" "jwtKeyRef" "signingKey" $key }}
{{- mergeOverwrite $defaults (default dict .Values.slurm.slinkyToken) | toYaml }}
{{- end }}

{{/* The Secret with the token for slurmrestd. Its name is empty if there is none. */}}
{{- define "gpustall.slurmRestSecret" -}}
{{- $secret := mergeOverwrite (dict "name" "" "key" "SLURM_JWT") (default dict .Values.slurm.restTokenSecret) }}
{{- if and (include "gpustall.slinkyToken" . | fromYaml).create (not $secret.name) }}
{{- $_ := set $secret "name" (printf "%s-slurm-jwt" (include "gpustall.fullname" .)) }}
{{- end }}
{{- toYaml $secret }}
{{- end }}
