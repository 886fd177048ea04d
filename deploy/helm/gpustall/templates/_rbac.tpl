{{/* The enabled collectors' rules, as the lists `cluster` and `namespaced`. */}}
{{- define "gpustall.rbacRules" -}}
{{- $on := include "gpustall.collectors" . | fromYaml }}
{{- $cluster := list }}
{{- $namespaced := list }}
{{- range $name, $rules := .Files.Get "files/collectors.yaml" | fromYaml }}
{{- if get $on $name }}
{{- $cluster = concat $cluster (default list $rules.cluster) }}
{{- range $rule := $rules.namespaced }}
{{- if and (has "*/scale" $rule.resources) $.Values.keda.scaleTargets }}
{{- range $.Values.keda.scaleTargets }}
{{- $parts := splitList "." . }}
{{- $scale := dict "apiGroups" (list (rest $parts | join ".")) "resources" (list (printf "%s/scale" (first $parts))) }}
{{- $namespaced = append $namespaced (set $scale "verbs" $rule.verbs) }}
{{- end }}
{{- else }}
{{- $namespaced = append $namespaced $rule }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if and $on.failure (default dict .Values.failure).readLogs }}
{{- $namespaced = append $namespaced (dict "apiGroups" (list "") "resources" (list "pods/log") "verbs" (list "get")) }}
{{- end }}
{{- dict "cluster" (uniq $cluster) "namespaced" (uniq $namespaced) | toYaml }}
{{- end }}

{{/*
"true" or empty. A Role in a namespace that does not exist would fail the install. Where Helm cannot query the
cluster, as in `helm template`, the namespace is assumed to exist if Volcano's API does.
*/}}
{{- define "gpustall.grantsVolcanoLogs" -}}
{{- $choice := toString .Values.volcano.grantLogs }}
{{- if not (and .Values.rbac.create (include "gpustall.collectors" . | fromYaml).volcano) }}
{{- else if eq $choice "true" }}true
{{- else if eq $choice "false" }}
{{- else if lookup "v1" "Namespace" "" .Values.volcano.namespace }}true
{{- else if lookup "v1" "Namespace" "" "kube-system" }}
{{- else if .Capabilities.APIVersions.Has "scheduling.volcano.sh/v1beta1" }}true
{{- end }}
{{- end }}

{{/*
A role and its binding. Takes `root`, `rules`, an optional `suffix`, and `namespace` unless it is cluster-wide.
The name has the release's namespace, since releases of one name can run in several.
*/}}
{{- define "gpustall.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $home := include "gpustall.namespace" .root }}
{{- $name := list $home (include "gpustall.fullname" .root) .suffix | compact | join ":" }}
{{- $metadata := include "gpustall.metadata" (dict "root" .root "name" $name "namespace" .namespace "clusterScoped" (empty .namespace)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "gpustall.serviceAccountName" .root | quote }}
    namespace: {{ quote $home }}
{{- end }}
