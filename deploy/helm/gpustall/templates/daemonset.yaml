{{- if .Values.node.enabled }}
{{- $node := .Values.node }}
{{- $onGke := eq $node.mode "gke" }}
{{- /* Without NVIDIA's runtime, a pod that takes no GPU can open the devices only if it is privileged. */}}
{{- $isPrivileged := has $node.mode (list "gke" "dra") }}
{{- $driverRoot := get (dict "gpuOperator" "/run/nvidia/driver" "dra" "/run/nvidia/driver" "gke" "/home/kubernetes/bin/nvidia") $node.mode }}
{{- $driverHostPath := default $driverRoot $node.driverHostPath }}
{{- /* An upgrade replaces the mount at /run/nvidia/driver, and only a bind of its parent follows that. */}}
{{- if and (has $node.mode (list "gpuOperator" "dra")) (regexMatch "./driver$" (clean $driverHostPath)) }}
{{- $driverRoot = dir $driverRoot }}
{{- $driverHostPath = dir (clean $driverHostPath) }}
{{- end }}
{{- $files := include "gpustall.secretFiles" (dict "web" (include "gpustall.webSecret" . | fromYaml)) | fromYaml }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "gpustall.metadata" (dict "root" . "node" true) }}
spec:
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 25%
  selector:
    matchLabels:
      {{- include "gpustall.selectorLabels" (dict "root" . "node" true) | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpustall.labels" (dict "root" . "node" true "labels" $node.podLabels) | nindent 8 }}
      {{- with $node.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- if and $node.runtimeClassName (not $isPrivileged) }}
      runtimeClassName: {{ quote $node.runtimeClassName }}
      {{- end }}
      {{- include "gpustall.podSettings" (dict "root" . "own" $node) | nindent 6 }}
      {{- if not $node.affinity }}
      {{- $labels := list "nvidia.com/gpu.present" }}
      {{- if eq $node.mode "runtimeClass" }}{{ $labels = append $labels "feature.node.kubernetes.io/pci-10de.present" }}{{ end }}
      {{- if $onGke }}{{ $labels = list "cloud.google.com/gke-accelerator" }}{{ end }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range ternary (list "") $labels (not (empty $node.nodeSelector)) }}
              - matchExpressions:
                  {{- if and . $onGke }}
                  - {key: {{ . }}, operator: Exists}
                  {{- else if . }}
                  - {key: {{ . }}, operator: In, values: ["true"]}
                  {{- end }}
                  {{- /* The pod leaves while the GPU Operator works on the driver, and returns with the new library. */}}
                  {{- /* With DRA, it pauses the validator with the other GPU clients, and the DRA driver last. */}}
                  {{- range list "device-plugin" "dra-validator" "dra-driver" }}
                  - key: nvidia.com/gpu.deploy.{{ . }}
                    operator: NotIn
                    values: [paused-for-driver-upgrade, paused-for-mig-change]
                  {{- end }}
              {{- end }}
      {{- end }}
      containers:
        - name: probe
          {{- include "gpustall.containerSettings" (dict "root" . "own" $node "port" 10472) | nindent 10 }}
          args:
            - node
            - --nvml.expect-all-gpus
            {{- range concat $files.args $node.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- if not $isPrivileged }}
            {{- /* NVIDIA's runtime then gives access to every GPU, and the scheduler counts none as taken. */}}
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: utility
            {{- end }}
            {{- with $node.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          securityContext:
            {{- $context := deepCopy .Values.securityContext }}
            {{- if $isPrivileged }}{{ $context = set (omit $context "allowPrivilegeEscalation") "privileged" true }}{{ end }}
            {{- /* The driver's container keeps its device files to itself, and NVML creates them only for root. */}}
            {{- if eq $node.mode "dra" }}
            {{- $context = mergeOverwrite (omit $context "capabilities") (dict "runAsUser" 0) }}
            {{- $_ := set $context "runAsNonRoot" false }}
            {{- end }}
            {{- toYaml $context | nindent 12 }}
          volumeMounts:
            - name: pause
              mountPath: /run/gpustall
            {{- if $driverRoot }}
            - name: driver
              mountPath: {{ $driverRoot }}
              readOnly: true
              mountPropagation: HostToContainer
            {{- end }}
            {{- if $onGke }}
            {{- /* A container's own /dev would lack the devices of a driver that is installed after it starts. */}}
            - name: devices
              mountPath: /dev
            {{- end }}
            {{- with $files.mounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: pause
          {{- if $node.pauseHostPath }}
          hostPath:
            path: {{ quote $node.pauseHostPath }}
            type: DirectoryOrCreate
          {{- else }}
          emptyDir:
            sizeLimit: 1Mi
          {{- end }}
        {{- if $driverRoot }}
        - name: driver
          hostPath:
            path: {{ quote $driverHostPath }}
            type: DirectoryOrCreate
        {{- end }}
        {{- if $onGke }}
        - name: devices
          hostPath:
            path: /dev
            type: Directory
        {{- end }}
        {{- with $files.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
