"""Third-party tools, each in its fastest configuration for the same workload."""
