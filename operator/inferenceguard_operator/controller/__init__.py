"""The loops that feed the model and carry out what it says.

`program` starts them. `loops` builds the model from the cache, `discovery` and `health`. It then has the `publisher`
tell the data plane, and the `writer` tell Kubernetes.
"""
