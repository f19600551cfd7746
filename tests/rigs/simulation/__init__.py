"""A seeded simulation of where features meet, through real Envoy and the real processor.

`draw` turns a seed into a guard, a pool and its callers. `stage` plays that, `pool` is what its replicas do, and
`invariants` judges what happened. A seed fixes what is sent and who fails, but not the order in which threads run.
"""
