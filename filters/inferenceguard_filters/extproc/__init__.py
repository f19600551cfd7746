"""The adapter between Envoy's ext_proc protocol and the pure checks."""
