# One team's namespaces, with the fewest RBAC permissions.
namespaces: [slurm, training]
keda:
  scaleTargets: [deployments.apps, nodesets.slinky.slurm.net]
volcano: {grantLogs: true}
