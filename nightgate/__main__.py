"""Lets `python -m nightgate` run the command line."""

import sys

from nightgate.cli import main

sys.exit(main())
