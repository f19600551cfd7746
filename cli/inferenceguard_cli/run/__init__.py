"""`inferenceguard run`: the operator's pipeline, with a file and flags in place of the API server."""
