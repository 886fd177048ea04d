# The probe alone, for a namespace that allows privileged pods.
collectors: {disableDefaults: true}
node:
  enabled: true
  mode: gke
podMonitor: {enabled: true}
