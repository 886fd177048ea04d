"""Access control for the exporter: --web.config.file, in the format of Prometheus's exporter-toolkit."""
