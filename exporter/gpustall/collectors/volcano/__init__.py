"""Volcano: what its logs, PodGroups and Queues say about work that does not start."""
