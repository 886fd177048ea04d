"""Probes NVML on one node, in a new process each time, and reads the results of all probes for the cluster."""
