"""Renders panels and Prometheus responses with Grafana's own libraries, without a Grafana server."""
