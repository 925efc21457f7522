"""What a run tells the person watching it, or the log that cron keeps."""

import sys
import time

from nightgate_core.buckets.mirror import with_urls


def say(text: str) -> None:
    stamp = "" if sys.stderr.isatty() else time.strftime("%Y-%m-%d %H:%M:%S ")
    print(f"{stamp}{with_urls(text)}", file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
