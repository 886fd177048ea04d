"""General-purpose code with no Kubernetes logic: options, sources, metrics and supervision."""
