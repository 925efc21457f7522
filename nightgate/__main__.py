import sys

from nightgate.cli import main

sys.exit(main())
