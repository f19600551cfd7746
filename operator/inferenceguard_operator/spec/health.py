from inferenceguard_operator.spec.base import Duration, Part


class Health(Part):
    interval: Duration = "60s"
    """How often each replica gets the canaries."""
