"""The real kubelet in namespaces of its own, with a fake container runtime and device plugin."""
