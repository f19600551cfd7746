"""The loops that feed the model and carry out what it says.

`loops` builds the model from a source of objects, `discovery` and `health`, and has the `publisher` tell the data
plane. Those four know nothing of Kubernetes, so `inferenceguard run` has them too. In a cluster, `program` starts them,
`cluster` is the source, and the `writer` tells Kubernetes.
"""
