"""`nightgate` without its latency histograms or its record of answers, to show what they cost."""

import sys

from nightgate.cli import main
from nightgate_serving.inference.answer_log import VersionAnswers
from nightgate_serving.telemetry.counters import LatencyHistogram

LatencyHistogram.add = LatencyHistogram.add_all = VersionAnswers.add = lambda *_: None
sys.exit(main())
