"""Plans → Envoy's config, as plain dictionaries, and the server that publishes it."""
