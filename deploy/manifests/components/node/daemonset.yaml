# `python -m tools.manifests` writes this file from deploy/helm/gpustall.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpustall-node
  namespace: gpustall
  labels:
    app.kubernetes.io/instance: gpustall
    app.kubernetes.io/name: gpustall-node
    app.kubernetes.io/part-of: gpustall
    app.kubernetes.io/version: 0.3.0
spec:
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 25%
  selector:
    matchLabels:
      app.kubernetes.io/name: gpustall-node
      app.kubernetes.io/instance: gpustall
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: gpustall
        app.kubernetes.io/name: gpustall-node
        app.kubernetes.io/part-of: gpustall
        app.kubernetes.io/version: 0.3.0
    spec:
      automountServiceAccountToken: false
      runtimeClassName: nvidia
      enableServiceLinks: false
      securityContext:
        fsGroup: 65534
        runAsGroup: 65534
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - effect: NoSchedule
        operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: nvidia.com/gpu.present
                operator: In
                values:
                - 'true'
              - key: nvidia.com/gpu.deploy.device-plugin
                operator: NotIn
                values:
                - paused-for-driver-upgrade
                - paused-for-mig-change
              - key: nvidia.com/gpu.deploy.dra-validator
                operator: NotIn
                values:
                - paused-for-driver-upgrade
                - paused-for-mig-change
              - key: nvidia.com/gpu.deploy.dra-driver
                operator: NotIn
                values:
                - paused-for-driver-upgrade
                - paused-for-mig-change
            - matchExpressions:
              - key: feature.node.kubernetes.io/pci-10de.present
                operator: In
                values:
                - 'true'
              - key: nvidia.com/gpu.deploy.device-plugin
                operator: NotIn
                values:
                - paused-for-driver-upgrade
                - paused-for-mig-change
              - key: nvidia.com/gpu.deploy.dra-validator
                operator: NotIn
                values:
                - paused-for-driver-upgrade
                - paused-for-mig-change
              - key: nvidia.com/gpu.deploy.dra-driver
                operator: NotIn
                values:
                - paused-for-driver-upgrade
                - paused-for-mig-change
      containers:
      - name: probe
        image: gpustall:0.3.0
        imagePullPolicy: IfNotPresent
        ports:
        - name: metrics
          containerPort: 10472
        resources:
          limits:
            memory: 256Mi
          requests:
            cpu: 10m
            memory: 64Mi
        terminationMessagePolicy: FallbackToLogsOnError
        startupProbe:
          httpGet:
            path: /-/healthy
            port: metrics
            scheme: HTTP
          timeoutSeconds: 5
          periodSeconds: 2
          failureThreshold: 60
        livenessProbe:
          httpGet:
            path: /-/healthy
            port: metrics
            scheme: HTTP
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /-/ready
            port: metrics
            scheme: HTTP
          timeoutSeconds: 5
          periodSeconds: 5
        args:
        - node
        - --nvml.expect-all-gpus
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: NVIDIA_VISIBLE_DEVICES
          value: all
        - name: NVIDIA_DRIVER_CAPABILITIES
          value: utility
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: pause
          mountPath: /run/gpustall
      volumes:
      - name: pause
        emptyDir:
          sizeLimit: 1Mi
