"""`inferenceguard demo`. The replicas are scripted; the gateway in front of them is the real one."""
