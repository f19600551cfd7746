"""A pool of child processes, for work that may take too long or use too much memory, and so must be killable."""
