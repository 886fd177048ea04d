apiVersion: v2
name: gpustall
description: A Prometheus exporter that says why work is not running on a GPU cluster
type: application
# `make generate` writes both versions.
version: 0.3.0
appVersion: "0.3.0"
keywords: [prometheus, exporter, gpu, slurm, keda, volcano]
