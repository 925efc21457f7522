"""`nightgate`, with the latency histograms cut out. No flag does that, and their cost is wanted."""

import sys

from nightgate.cli import main
from nightgate_serving.telemetry.counters import LatencyHistogram

LatencyHistogram.add = LatencyHistogram.add_all = lambda *_: None
sys.exit(main())
