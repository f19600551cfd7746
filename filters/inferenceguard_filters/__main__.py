"""The processor by itself: `python -m inferenceguard_filters processor`."""

import sys

from inferenceguard_filters.processor import command
from inferenceguard_filters.programs.commands import execute

sys.exit(execute({"processor": command}))
