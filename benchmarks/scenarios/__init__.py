"""The benchmark scenarios, with one module for each kind of workload."""
