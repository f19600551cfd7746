"""The streaming proxy, for guards that resume. It owns the connection to the replica, so it can go on with another.

Envoy picks the first replica, and its filter admits the request as usual. The filter then hands the stream over, and
Envoy dials this proxy in place of the replica. Each replica's part is a leg, judged by the filter's own state machine.
"""
