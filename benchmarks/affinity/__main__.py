"""What affinity costs, and what it gains on real vLLM: `python benchmarks/affinity cost|cache`."""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))

import cache
import cost

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("measure", choices=("cost", "cache"))
{"cost": cost, "cache": cache}[parser.parse_args().measure].main()
