# For a partition with multi-node jobs: the busy workers, plus one for each unheld pending job or enough for the largest
# one. KEDA uses whichever trigger is higher.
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
  maxReplicaCount: 32
  cooldownPeriod: 600
  triggers:
    - type: prometheus
      name: waiting-jobs
      # Workers = value / threshold. `Value` would multiply that by the current number of workers.
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        # `max` gives one series with any number of gpustall replicas.
        query: |-
          max(
            gpustall_slurm_partition_unheld_pending_jobs{partition="gpu"}
            + sum without (state) (gpustall_slurm_partition_nodes{partition="gpu", state=~"allocated|mixed"})
          )
        threshold: "1"
        # With this, KEDA treats missing data as an error and keeps the workers. Never add `or vector(0)`.
        ignoreNullValues: "false"
    - type: prometheus
      name: largest-job
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        query: |-
          max(
            gpustall_slurm_partition_largest_unheld_pending_job_nodes{partition="gpu"}
            + sum without (state) (gpustall_slurm_partition_nodes{partition="gpu", state=~"allocated|mixed"})
          )
        threshold: "1"
        ignoreNullValues: "false"
