"""Reports running work that does not use its GPUs, from the GPU exporter's series in Prometheus."""
