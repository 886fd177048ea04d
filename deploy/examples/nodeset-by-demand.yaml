# Scales to the busy workers, plus the nodes that the pending jobs would fill, plus replacements for drained workers.
# Jobs that are held, over a limit or waiting for another job ask for no nodes. It needs --slurm.rest-url.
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
      name: demand
      # Workers = value / threshold. `Value` would multiply that by the current number of workers.
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        # `max` gives one series with any number of gpustall replicas.
        query: max(gpustall_slurm_partition_desired_nodes{partition="gpu"})
        threshold: "1"
        # With this, KEDA treats missing data as an error and keeps the workers. Never add `or vector(0)`.
        ignoreNullValues: "false"
