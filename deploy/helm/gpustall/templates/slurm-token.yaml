{{- $token := include "gpustall.slinkyToken" . | fromYaml }}
{{- if and (include "gpustall.readsSlurmRest" .) $token.create }}
apiVersion: slinky.slurm.net/v1beta1
kind: Token
{{ include "gpustall.metadata" (dict "root" .) }}
spec:
  username: {{ $token.username | quote }}
  lifetime: {{ $token.lifetime | quote }}
  refresh: true
  {{ $token.keyField }}:
    {{- toYaml $token.signingKey | nindent 4 }}
  secretRef:
    {{- include "gpustall.slurmRestSecret" . | nindent 4 }}
{{- end }}
