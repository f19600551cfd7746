import sys

from inferenceguard_operator.cli import main

sys.exit(main())
