"""Pods that have a node and do not run, or do not terminate."""
