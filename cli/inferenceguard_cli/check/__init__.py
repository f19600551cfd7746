"""`inferenceguard check`: what is wrong with an install."""
