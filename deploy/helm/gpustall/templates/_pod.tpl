{{/* What the two pods share. Takes `root`, and `own`: the values of that pod. */}}
{{- define "gpustall.podSettings" -}}
enableServiceLinks: false
securityContext:
  {{- toYaml .root.Values.podSecurityContext | nindent 2 }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key := list "priorityClassName" "tolerations" "affinity" }}
{{- with get $.own $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
nodeSelector:
  {{- merge (deepCopy .own.nodeSelector) (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- end }}

{{/* What the two containers share. Takes `root`, `own` and `port`. */}}
{{- define "gpustall.containerSettings" -}}
{{- $tls := .root.Values.web.tls -}}
image: {{ include "gpustall.image" .root | quote }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
ports:
  - name: metrics
    containerPort: {{ .port }}
resources:
  {{- toYaml .own.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
startupProbe:
  {{- include "gpustall.probe" (dict "tls" $tls "path" "/-/healthy") | nindent 2 }}
  periodSeconds: 2
  failureThreshold: 60
livenessProbe:
  {{- include "gpustall.probe" (dict "tls" $tls "path" "/-/healthy") | nindent 2 }}
  failureThreshold: 6
readinessProbe:
  {{- include "gpustall.probe" (dict "tls" $tls "path" "/-/ready") | nindent 2 }}
  periodSeconds: 5
{{- end }}

{{/* The health paths need no password, but the kubelet has no client certificate to get that far. */}}
{{- define "gpustall.probe" -}}
{{- if eq .tls "mutual" -}}
tcpSocket:
  port: metrics
{{- else -}}
httpGet:
  path: {{ .path }}
  port: metrics
  scheme: {{ ternary "HTTPS" "HTTP" (eq .tls "server") }}
{{- end }}
timeoutSeconds: 5
{{- end }}

{{/*
Takes a dict from a volume's name to a Secret's `name`, `key` and `flag`, and gives the lists `args`, `mounts` and
`volumes`. Directories are mounted, since the kubelet never refreshes a subPath.
*/}}
{{- define "gpustall.secretFiles" -}}
{{- $args := list }}{{ $mounts := list }}{{ $volumes := list }}
{{- range $volume, $secret := . }}
{{- if $secret.name }}
{{- $directory := printf "/etc/gpustall/%s" $volume }}
{{- $source := dict "secretName" $secret.name "defaultMode" 0440 }}
{{- if not $secret.withOtherKeys }}
{{- $_ := set $source "items" (list (dict "key" $secret.key "path" $secret.key)) }}
{{- end }}
{{- $args = append $args (printf "--%s=%s/%s" $secret.flag $directory $secret.key) }}
{{- $mounts = append $mounts (dict "name" $volume "mountPath" $directory "readOnly" true) }}
{{- $volumes = append $volumes (dict "name" $volume "secret" $source) }}
{{- end }}
{{- end }}
{{- dict "args" $args "mounts" $mounts "volumes" $volumes | toYaml }}
{{- end }}

{{- define "gpustall.webSecret" -}}
{{ merge (dict "flag" "web.config.file" "withOtherKeys" true) .Values.web.configSecret | toYaml }}
{{- end }}
