"""The data plane: what judges requests and answers, and the external processor that Envoy calls."""
