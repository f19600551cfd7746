"""`inferenceguard report`: `sources` fetches the processors' metrics, `tally` adds them up, and `text` words them."""
