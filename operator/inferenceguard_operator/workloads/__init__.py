"""All knowledge of workload kinds: which Pods make one replica, which of them serve, and how they are restarted."""
