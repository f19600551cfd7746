"""All that speaks to Kubernetes: the client, the watches and their cache, the Lease and the certificates."""
