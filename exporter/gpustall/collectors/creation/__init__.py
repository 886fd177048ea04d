"""Pods that a controller wants and cannot create."""
