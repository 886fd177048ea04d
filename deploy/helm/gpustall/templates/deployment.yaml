{{- if include "gpustall.hasExporter" . }}
{{- $values := .Values }}
{{- $collectors := include "gpustall.collectors" . | fromYaml }}
{{- $secrets := dict "web" (include "gpustall.webSecret" . | fromYaml) }}
{{- if include "gpustall.readsSlurm" . }}
{{- $_ := set $secrets "slurm-token" (merge (dict "flag" "slurm.token-file") $values.slurm.tokenSecret) }}
{{- end }}
{{- if include "gpustall.readsSlurmRest" . }}
{{- $_ := set $secrets "slurm-rest-token" (set (include "gpustall.slurmRestSecret" . | fromYaml) "flag" "slurm.rest-token-file") }}
{{- end }}
{{- if $collectors.keda }}
{{- $_ := set $secrets "prometheus-token" (merge (dict "flag" "keda.prometheus-token-file") $values.keda.tokenSecret) }}
{{- $_ := set $secrets "prometheus-ca" (merge (dict "flag" "keda.prometheus-ca-file") $values.keda.caSecret) }}
{{- end }}
{{- $prometheus := default dict $values.prometheus }}
{{- $_ := set $secrets "metrics-token" (merge (dict "flag" "prometheus.token-file") (default dict $prometheus.tokenSecret) (dict "key" "token")) }}
{{- $_ := set $secrets "metrics-ca" (merge (dict "flag" "prometheus.ca-file") (default dict $prometheus.caSecret) (dict "key" "ca.crt")) }}
{{- $files := include "gpustall.secretFiles" $secrets | fromYaml }}
apiVersion: apps/v1
kind: Deployment
{{ include "gpustall.metadata" (dict "root" .) }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "gpustall.selectorLabels" (dict "root" .) | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpustall.labels" (dict "root" . "labels" $values.podLabels) | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "gpustall.serviceAccountName" . | quote }}
      automountServiceAccountToken: {{ include "gpustall.readsKubernetes" . | default "false" }}
      {{- include "gpustall.podSettings" (dict "root" . "own" $values) | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "gpustall.selectorLabels" (dict "root" .) | nindent 14 }}
      containers:
        - name: gpustall
          {{- include "gpustall.containerSettings" (dict "root" . "own" $values "port" 10471) | nindent 10 }}
          args:
            - serve
            {{- range $name, $on := $collectors }}
            {{- if not $on }}
            - --no-collector.{{ $name }}
            {{- end }}
            {{- end }}
            {{- range uniq $values.namespaces }}
            - --kube.namespace={{ . }}
            {{- end }}
            {{- if include "gpustall.readsSlurm" . }}
            {{- range $values.slurm.urls }}
            - {{ printf "--slurm.url=%s" . | quote }}
            {{- end }}
            - --slurm.names={{ join "," $values.slurm.names }}
            {{- if $values.slurm.perNode }}
            - --slurm.per-node
            {{- end }}
            {{- if $values.slurm.perUser }}
            - --slurm.per-user
            {{- end }}
            {{- end }}
            {{- if include "gpustall.readsSlurmRest" . }}
            {{- with $values.slurm.restUrl }}
            - {{ printf "--slurm.rest-url=%s" . | quote }}
            {{- end }}
            {{- with $values.slurm.restMaxJobs }}
            - --slurm.rest-max-jobs={{ int . }}
            {{- end }}
            {{- end }}
            {{- if or (include "gpustall.readsSlurm" .) (include "gpustall.readsSlurmRest" .) }}
            - {{ printf "--slurm.cluster=%s" $values.slurm.cluster | quote }}
            {{- end }}
            {{- if include "gpustall.hasStableSeries" . }}
            - --slurm.timestamps
            {{- end }}
            {{- with $prometheus.url }}
            - {{ printf "--prometheus.url=%s" . | quote }}
            {{- end }}
            {{- if $collectors.keda }}
            {{- with $values.keda.prometheusUrl }}
            - {{ printf "--keda.prometheus-url=%s" . | quote }}
            {{- end }}
            {{- range include "gpustall.prometheusAddresses" . | fromJsonArray }}
            - {{ printf "--keda.prometheus-address=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- if and $collectors.failure (default dict $values.failure).readLogs }}
            - --failure.read-logs
            {{- end }}
            {{- if $collectors.volcano }}
            - --volcano.namespace={{ $values.volcano.namespace }}
            {{- end }}
            {{- range concat $files.args $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            {{- toYaml $values.securityContext | nindent 12 }}
          {{- with concat $files.mounts $values.extraVolumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with concat $files.volumes $values.extraVolumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
