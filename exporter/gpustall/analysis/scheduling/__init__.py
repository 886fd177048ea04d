"""Diagnoses why a pod has no node, from its spec, the Node objects and the scheduler's message."""
