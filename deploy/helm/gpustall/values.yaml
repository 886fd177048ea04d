# No image is published. Build one, push it, and name it here.
image:
  repository: gpustall
  # Defaults to the chart's appVersion.
  tag: ""
  # A digest (sha256:...) to use instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""
commonLabels: {}

# Which collectors run. The RBAC rules follow, and with every collector off there is no Deployment.
# Each is true, false, or null for the default, which is on. The slurm collector also needs slurm.urls.
# A collector added after 0.1.0 that needs RBAC permissions defaults to off if scheduling, volcano and admission are all
# off, so that an upgrade gives a Slurm-only release no token and no role.
collectors:
  # Run only the collectors that are set to true. Chart 0.1.0 set its seven to true, and --reuse-values keeps that, so
  # use --reset-then-reuse-values when you add this to such a release.
  disableDefaults: false
  # `make generate` writes the rest of this section.
  # Slurm's queue, nodes and scheduler, from slurmctld's own metrics.
  slurm: null
  # Why each Slurm job is pending, why nodes are drained or down, and the demand for nodes, from slurmrestd.
  slurm_queue: null
  # Whether each KEDA ScaledObject and ScaledJob can scale, even when its status says Ready.
  keda: null
  # Slinky NodeSets, each worker's Slurm state on its Kubernetes node, and drains that last too long.
  slinky: null
  # Whether cluster-autoscaler or Karpenter is adding a node for each Pending pod, and why not.
  provisioning: null
  # Pods that a controller wants and the API server refuses, by workload and cause.
  creation: null
  # Why Kueue has not admitted a Workload, and whether waiting can help.
  kueue: null
  # Why each Pending pod has no node, and whether waiting can help.
  scheduling: null
  # Whether the Volcano scheduler is working, and why PodGroups do not start.
  volcano: null
  # Pods that a kubelet rejects or never picks up, by node and cause.
  admission: null
  # Pods that have a node and do not run or do not terminate, and whether the node or workload is to blame.
  startup: null
  # Why work that had started failed or keeps failing, and whether the node or the workload is at fault.
  failure: null
  # Idle GPUs, hung jobs and hardware Xids, from the GPU exporter's series in Prometheus.
  activity: null
  # Whether NVML works on each node, and whether its GPUs need a reset or a repair.
  nvml: null
  # GPUs that nodes own and do not offer, by node and cause.
  capacity: null
  # Whether pod deletion costs keep busy pods from being the first to go in a scale-in.
  scale_in: null

# Read only these namespaces, which must exist. Each gets a Role, and only cluster-scoped kinds are granted cluster-wide.
# Empty means all namespaces.
namespaces: []

slurm:
  # The URL of each controller, such as http://slurm-controller.slurm:6817. A URL with a password is refused, because it
  # would show in the pod spec. Pass it from a Secret as GPUSTALL_SLURM_URL in extraEnv.
  urls: []
  # The value of the slurm_cluster label.
  cluster: slurm
  # Any of normalised, legacy and native. Leave native out if Prometheus also scrapes slurmctld.
  names: [normalised, legacy]
  # Also serve the series of each node, and of each user and account.
  perNode: false
  perUser: false
  # With the ServiceMonitor, gives the slurm_* series a constant instance label and sample timestamps. A KEDA trigger
  # then gets exactly one series during an upgrade and with several replicas. In return, a series that ends stays in
  # query results for up to 5 minutes, and replicas whose clocks differ can cause out-of-order samples.
  stableSeries: true
  # An existing Secret with a JWT, for a slurmctld with PrivateData.
  tokenSecret: {name: "", key: token}
  # slurmrestd, such as http://slurm-restapi.slurm:6820. It gives each pending job's cause, and the demand for nodes.
  restUrl: ""
  # Above this many job records, jobs are not listed and the demand is estimated. slurmrestd needs about 150 MB for each
  # 1,000. The default is Slurm's default MaxJobCount.
  restMaxJobs: 10000
  # An existing Secret with a JWT for slurmrestd.
  restTokenSecret: {name: "", key: SLURM_JWT}
  # Let Slinky's operator issue and rotate that JWT. The release must be in the namespace of the signing key.
  slinkyToken:
    create: false
    # A token has all its user's permissions. The user nobody can read the queue, and cannot submit jobs.
    username: nobody
    lifetime: 15m
    signingKey: {name: slurm-auth-jwt, key: jwt.key}
    # Before Slinky 1.1, this is jwtHs256KeyRef.
    keyField: jwtKeyRef

# The Prometheus that has dcgm-exporter's series and the NVML probes' results. Without it, idle GPUs and hung jobs are
# not found.
prometheus:
  # For a URL with a password, pass GPUSTALL_PROMETHEUS_URL from a Secret in extraEnv.
  url: ""
  # Existing Secrets with its bearer token and its CA bundle.
  tokenSecret: {name: "", key: token}
  caSecret: {name: "", key: ca.crt}

keda:
  # The Prometheus that runs the triggers' queries, and any other serverAddress that triggers use for it.
  # The default is prometheus.url, with its token and CA.
  # For a URL with a password, pass GPUSTALL_KEDA_PROMETHEUS_URL from a Secret in extraEnv.
  # With prometheusRelease, both of kube-prometheus-stack's Services count as that Prometheus.
  prometheusUrl: ""
  prometheusAddresses: []
  # Existing Secrets with its bearer token and its CA bundle.
  tokenSecret: {name: "", key: token}
  caSecret: {name: "", key: ca.crt}
  # The kinds whose /scale may be read, such as deployments.apps or nodesets.slinky.slurm.net. Other targets are
  # not checked. Empty means all kinds.
  scaleTargets: []

failure:
  # Read the last lines of failed containers' logs, to find the error. This grants pods/log in every watched namespace.
  # The exporter keeps only the cause and its numbers.
  readLogs: false

volcano:
  namespace: volcano-system
  # Whether to grant pods/log in that namespace: true, false or auto. A Role needs its namespace to exist, so auto grants
  # it only if Volcano is installed: upgrade the release afterwards. `helm template` cannot check, so set true there.
  grantLogs: auto

# TLS and basic authentication, for both the exporter and the NVML probe.
web:
  # An existing Secret with a --web.config.file and the files that it names.
  configSecret: {name: "", key: web.yaml}
  # The kind of TLS that the file configures: none, server or mutual. It sets the health probes and the monitors' scheme.
  tls: ""

rbac:
  create: true
serviceAccount:
  create: true
  name: ""
  annotations: {}

# The exporter's Deployment, which fits the restricted Pod Security level. Each replica reads every source, including
# slurmctld. The alert rules count replicas once.
replicas: 1
# Any other flag of `gpustall serve`, such as --scale-in.busy-label=busy=true. Flags that the RBAC rules or the health
# probes depend on are refused.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# Sized for 5,000 nodes and 150,000 pods. docs/performance.md has the figures for smaller clusters.
resources:
  requests: {cpu: 300m, memory: 512Mi}
  limits: {memory: 1Gi}
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
affinity: {}
tolerations: []
service:
  port: 10471
  annotations: {}

# These apply to both the exporter and the NVML probe.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65534
  runAsGroup: 65534
  fsGroup: 65534
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}

# The NVML probe's DaemonSet. It requests no GPU and has no service account token. To run it in a namespace of its own,
# install a second release with every collector off.
node:
  enabled: false
  # runtimeClass fits the restricted Pod Security level. gpuOperator mounts /run/nvidia/driver from the host.
  # gke mounts /home/kubernetes/bin/nvidia and /dev, and is privileged. The first two need a container runtime that
  # accepts NVIDIA_VISIBLE_DEVICES from unprivileged containers. dra is for the GPU Operator's DRA mode, which has no
  # such runtime: it mounts /run/nvidia/driver, and runs privileged as root.
  mode: runtimeClass
  # Set it to "" if the cluster has no such RuntimeClass, as on EKS or with NRI. The dra and gke modes use none.
  runtimeClassName: nvidia
  # The driver's directory on the host, in the modes that mount it. Empty means the mode's default.
  driverHostPath: ""
  # A host directory for the pause file, so that a script on the host can create it. It needs the privileged Pod
  # Security level. Without it, pause the probe with `kubectl exec POD -- touch /run/gpustall/pause`.
  pauseHostPath: ""
  extraArgs: []
  extraEnv: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  # By default the probe runs on nodes labelled nvidia.com/gpu.present (in the runtimeClass mode, also
  # feature.node.kubernetes.io/pci-10de.present), or cloud.google.com/gke-accelerator in the gke mode. From version 26.7,
  # the GPU Operator waits for the pod to exit if you select nvidia.com/gpu.deploy.client: "true".
  nodeSelector: {}
  # Replaces those labels, and the rule that removes the pod during a GPU Operator driver upgrade or MIG change.
  affinity: {}
  tolerations:
    - {operator: Exists, effect: NoSchedule}

# The name of the kube-prometheus-stack release. It ignores monitors and rules without the label `release: <that name>`.
prometheusRelease: ""

serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  scrapeTimeout: 10s
  relabelings: []
  metricRelabelings: []
  # Set these to match web.configSecret. They have the format of the Prometheus Operator's API.
  tlsConfig: {}
  basicAuth: {}

# Scrapes the NVML probe, as the job <release>-node. It needs node.enabled.
podMonitor:
  enabled: false
  labels: {}
  interval: 30s
  scrapeTimeout: 10s
  relabelings: []
  # Every node has a probe, so this drops its process_* series, except the start time and the resident memory,
  # the series that are always 0 on a probe, and finding_info, which only the exporter can link to causes.
  metricRelabelings:
    - action: drop
      sourceLabels: [__name__]
      regex: process_(cpu_seconds_total|virtual_memory_bytes|open_fds|max_fds)|gpustall_(diagnosis_backlog|collector_skipped_items_total|finding_info)
  tlsConfig: {}
  basicAuth: {}

prometheusRule:
  enabled: false
  labels: {}
  # Added to every alert, for routing.
  alertLabels: {}
  # files/defaults.yaml lists the settings and the alerts. Where a setting is a regular expression, you can give a list.
  #   settings: {rejections: 10, criticalNamespaces: [slurm, keda]}
  #   alerts: {GpustallScaleInUnsafe: {for: 1h, severity: info}, GpustallSlurmNodesDrained: {enabled: false}}
  settings: {}
  alerts: {}

# Recording rules for the legacy Slurm metric names, for a Prometheus that scrapes slurmctld directly.
# Remove legacy from slurm.names first, because KEDA fails on duplicate series.
legacyRules:
  enabled: false
  labels: {}

# Alertmanager inhibition rules, which mute an alert under a more urgent one or under a source that is down.
alertmanagerConfig:
  enabled: false
  # Set this to Alertmanager's namespace, and see docs/deploy.md for its matcher strategy. Defaults to the release's.
  namespace: ""
  labels: {}

# ConfigMaps for Grafana's sidecar.
dashboards:
  enabled: false
  # Defaults to the release's namespace.
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}

networkPolicy:
  enabled: false
  # The peers that may scrape. Empty allows any peer, on the metrics port only.
  from: []
  # If set, the exporter's only allowed egress. Include DNS, the API server, slurmctld, slurmrestd and Prometheus.
  # The NVML probe is allowed no egress.
  egress: []

# Extra objects to install unchanged.
extraManifests: []
