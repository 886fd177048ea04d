"""The scale-up state that cluster-autoscaler or Karpenter reports for Pending pods."""
