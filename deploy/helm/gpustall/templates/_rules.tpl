{{/* Every placeholder's value: the defaults, then what follows from the release, then the user's. */}}
{{- define "gpustall.tunables" -}}
{{- $defaults := .Files.Get "files/defaults.yaml" | fromYaml }}
{{- $tunables := $defaults.settings }}
{{- $_ := set $tunables "serveSelector" (printf "job=%q" (include "gpustall.fullname" .)) }}
{{- if .Values.node.enabled }}{{ $_ := set $tunables "probeExpected" "1" }}{{ end }}
{{- range $name, $given := .Values.prometheusRule.settings }}
{{- if not (hasKey $tunables $name) }}
{{- fail (printf "prometheusRule.settings has no %s. The valid keys are: %s" $name (keys $tunables | sortAlpha | join ", ")) }}
{{- end }}
{{- $value := ternary (join "|" $given) (toString $given) (kindIs "slice" $given) | trim }}
{{- if and (not $value) (regexMatch "Label$|[sS]elector$" $name) }}
{{- fail (printf "prometheusRule.settings.%s must not be empty" $name) }}
{{- end }}
{{- $_ := set $tunables $name (ternary (trimSuffix "/" $value) $value (hasSuffix "Url" $name)) }}
{{- end }}
{{- range $alert, $fields := $defaults.alerts }}
{{- range $field, $value := $fields }}{{ $_ := set $tunables (printf "%s.%s" $alert $field) $value }}{{ end }}
{{- end }}
{{- range $alert, $fields := .Values.prometheusRule.alerts }}
{{- if not (hasKey $defaults.alerts $alert) }}
{{- fail (printf "prometheusRule.alerts has no %s. The valid keys are: %s" $alert (keys $defaults.alerts | sortAlpha | join ", ")) }}
{{- end }}
{{- range $field, $value := omit $fields "enabled" "labels" }}
{{- $name := printf "%s.%s" $alert $field }}
{{- if not (hasKey $tunables $name) }}{{ fail (printf "prometheusRule.alerts.%s has no %s" $alert $field) }}{{ end }}
{{- $_ := set $tunables $name $value }}
{{- end }}
{{- end }}
{{- toJson $tunables }}
{{- end }}

{{/* Takes `root` and `file`. The file is never a template: its braces are Prometheus's. */}}
{{- define "gpustall.tunedFile" -}}
{{- $text := regexReplaceAll "^#.*\n" (.root.Files.Get (printf "files/%s" .file)) "" }}
{{- range $name, $value := include "gpustall.tunables" .root | fromJson }}
{{- $text = replace (printf "@@%s@@" $name) (toString $value) $text }}
{{- end }}
{{- with (fromYaml $text).Error }}{{ fail (printf "files/%s does not parse with these settings: %s" $.file .) }}{{ end }}
{{- trim $text }}
{{- end }}
