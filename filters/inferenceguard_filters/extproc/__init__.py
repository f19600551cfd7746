"""The gRPC transport: Envoy's ext_proc protocol, and nothing that decides."""
