{{/*
The other addresses by which triggers name their Prometheus, as a JSON list. kube-prometheus-stack has two Services
for its Prometheus: prometheus-operated, and one named after its release. If the URL names either, the other is added.
*/}}
{{- define "gpustall.prometheusAddresses" -}}
{{- $addresses := default list .Values.keda.prometheusAddresses }}
{{- with .Values.prometheusRelease }}
{{- $stack := ternary . (printf "%s-kube-prometheus-stack" .) (contains "kube-prometheus-stack" .) | trunc 26 | trimSuffix "-" }}
{{- $main := printf "://%s-prometheus." $stack }}
{{- $url := $.Values.keda.prometheusUrl | default (default dict $.Values.prometheus).url | default "" }}
{{- range $one, $other := dict $main "://prometheus-operated." "://prometheus-operated." $main }}
{{- if contains $one $url }}{{ $addresses = append $addresses (replace $one $other $url) }}{{ end }}
{{- end }}
{{- end }}
{{- uniq $addresses | toJson }}
{{- end }}
