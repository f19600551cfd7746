"""The control plane: resources become policies and Envoy config, served over xDS."""
