"""Token budgets per team.

A request reserves its prompt and its output allowance before it runs, and is charged what it really used afterwards.
It is admitted only if what is spent, what is reserved and its own share fit together, so a burst cannot overshoot.
A reservation is a lease that its processor keeps renewing, so it lapses by itself if that processor dies.
"""
