"""The comparisons of live traffic, which `evidence/live_traffic.py` feeds. None has a socket or a clock."""
