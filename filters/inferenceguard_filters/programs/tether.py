"""Makes a process die with its parent, so that even SIGKILL leaves nothing behind. Linux only; elsewhere a no-op.

As a script, `tether.py PROGRAM ARGS...` does the same for another program.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


if __name__ == "__main__":
    die_with_parent()
    os.execv(sys.argv[1], sys.argv[1:])
