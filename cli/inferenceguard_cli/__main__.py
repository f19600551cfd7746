import sys

from inferenceguard_cli.main import main

sys.exit(main())
