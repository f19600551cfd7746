"""`inferenceguard audit`: how a model server fails silently."""
