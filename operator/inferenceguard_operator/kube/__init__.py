"""The operator. Kubernetes lives only here.

`watches` fills a `cache`. `model.build` turns the whole cache into one `Guarded` for each guard, with no I/O.
`health` takes quarantined replicas out of them. `attaching` gives them their routes on other gateways, from a `mirror`.
`controller` hands those to the `publisher`, then has `writer` store what `status` and `services` derive from them.
"""
