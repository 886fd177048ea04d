# One Slinky worker for each job that runs or waits, for a partition of single-node jobs.
# Change the NodeSet's name and namespace, the partition, the maximum and Prometheus's address.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: slurm-worker-gpu
  namespace: slurm
spec:
  scaleTargetRef:
    apiVersion: slinky.slurm.net/v1beta1
    kind: NodeSet
    name: slurm-worker-gpu
  minReplicaCount: 0
  maxReplicaCount: 8
  cooldownPeriod: 600
  triggers:
    - type: prometheus
      name: jobs
      # Workers = value / threshold. `Value` would multiply that by the current number of workers.
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        # The pending count falls to 0 once jobs start, so started jobs count too. Held jobs do not.
        # `max` gives one series with any number of gpustall replicas.
        query: |-
          max(
            gpustall_slurm_partition_unheld_pending_jobs{partition="gpu"}
            + sum without (state) (gpustall_slurm_partition_jobs{partition="gpu", state=~"running|suspended"})
          )
        threshold: "1"
        # With this, KEDA treats missing data as an error and keeps the workers. Never add `or vector(0)`.
        ignoreNullValues: "false"
