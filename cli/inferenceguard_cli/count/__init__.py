"""`inferenceguard count`: a request's token budget."""
