"""Pods that a kubelet rejects, or never acknowledges."""
