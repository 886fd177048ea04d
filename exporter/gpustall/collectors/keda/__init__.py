"""KEDA: whether each ScaledObject and ScaledJob can scale, even when its status says Ready."""
