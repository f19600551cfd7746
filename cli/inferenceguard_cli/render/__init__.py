"""`inferenceguard render`: the data plane's config, from a file."""
