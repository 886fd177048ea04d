{{- if and .Values.rbac.create (include "gpustall.readsKubernetes" .) }}
{{- $rules := include "gpustall.rbacRules" . | fromYaml }}
{{- with ternary (concat $rules.cluster $rules.namespaced) $rules.cluster (empty .Values.namespaces) }}
{{- include "gpustall.grant" (dict "root" $ "rules" .) }}
{{- end }}
{{- range ternary list (uniq .Values.namespaces) (empty $rules.namespaced) }}
{{- include "gpustall.grant" (dict "root" $ "rules" $rules.namespaced "namespace" .) }}
{{- end }}
{{- if include "gpustall.grantsVolcanoLogs" . }}
{{- $find := dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list") }}
{{- $read := dict "apiGroups" (list "") "resources" (list "pods/log") "verbs" (list "get") }}
{{- include "gpustall.grant" (dict "root" . "rules" (list $find $read) "namespace" .Values.volcano.namespace "suffix" "logs") }}
{{- end }}
{{- end }}
