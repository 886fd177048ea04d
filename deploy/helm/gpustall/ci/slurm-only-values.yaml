# A Slurm exporter with no RBAC permissions.
collectors: {disableDefaults: true, slurm: true}
slurm:
  urls: [http://slurm-controller.slurm:6817]
serviceMonitor: {enabled: true}
