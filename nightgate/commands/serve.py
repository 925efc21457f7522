"""`nightgate serve`: runs the HTTP and gRPC server."""

import argparse
import os

from nightgate.cli import version_line
from nightgate_serving.config.flags import add_flags

add_arguments = add_flags


def run(arguments: argparse.Namespace) -> int:
    if arguments.version:
        print(version_line())
        return 0
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a pool in each process.
    from nightgate_serving.config.from_flags import notices, settings_from
    from nightgate_serving.processes.master import serve
    from nightgate_serving.telemetry import logs

    settings = settings_from(arguments)
    logs.configure(as_json=settings.json_logs)
    for notice in notices(arguments, settings):
        logs.info(notice)
    return serve(settings)
