"""The operator by itself: `python -m inferenceguard_operator operator`."""

import sys

from inferenceguard_filters.programs.commands import execute
from inferenceguard_operator import command

sys.exit(execute({"operator": command}))
