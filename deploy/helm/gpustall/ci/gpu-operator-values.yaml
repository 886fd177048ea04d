# The probe alone, for a namespace that allows host paths.
collectors: {disableDefaults: true}
node:
  enabled: true
  mode: gpuOperator
  pauseHostPath: /run/gpustall
podMonitor: {enabled: true}
