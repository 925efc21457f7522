"""Picks the command, and turns its failures into a message and an exit code."""

import argparse
import importlib
import os
import select
import sys
from collections.abc import Sequence

from nightgate_core.errors import NightgateError

# Only the chosen command is imported, which keeps `--help` quick.
COMMANDS = {
    "demo": "see the whole story on generated data",
    "train": "train on a table, gate the export and publish it",
    "serve": "serve models over HTTP and gRPC",
    "predict": "score a file with the version that a server would pick",
    "evaluate": "score a version on labelled rows, by segment or beside another",
    "outcomes": "set late labels against what callers were told",
    "check": "run the gate on any SavedModel",
    "publish": "gate another trainer's SavedModel and publish it",
    "convert": "write a table as tf.Example records",
    "status": "show a model's versions and their verdicts",
    "promote": "serve a version that the gate refused",
    "rollback": "stop serving the current version",
    "pin": "serve one version until further notice",
    "unpin": "go back to serving the newest sound version",
}
INTERRUPTED, READER_LEFT = 130, 141  # As a shell reports SIGINT and SIGPIPE.


def main(argv: Sequence[str] | None = None) -> int:
    if sys.platform == "win32":
        print(
            "nightgate needs Linux or macOS. On Windows, install it inside WSL: "
            "https://learn.microsoft.com/windows/wsl/install",
            file=sys.stderr,
        )
        return 2
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        for output in _abandoned_outputs():
            _discard(output)
        return READER_LEFT


def _flush() -> None:
    """Left to Python's exit, a failure here could not be handled."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            _discard(1)
        raise


def _discard(output: int) -> None:
    """Python would try again to write what is buffered as it exits, and change the exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), output)


def _abandoned_outputs() -> list[int]:
    """Those of standard output and standard error whose reader has left."""
    outputs = select.poll()
    for output in (1, 2):
        outputs.register(output, select.POLLOUT)
    gone = select.POLLERR | select.POLLHUP
    return [output for output, state in outputs.poll(0) if state & gone]


def _run(words: list[str]) -> int:
    command = words[0] if words else ""
    try:
        try:
            arguments = _parser(chosen=command).parse_args(words)
            return int(arguments.run(arguments))
        finally:
            _flush()
    except (NightgateError, OSError) as error:
        if isinstance(error, BrokenPipeError) and _abandoned_outputs():
            raise
        from nightgate_core.buckets.mirror import with_urls

        print(with_urls(f"nightgate {command}: {error}"), file=sys.stderr)
        return error.exit_code if isinstance(error, NightgateError) else 1
    except KeyboardInterrupt:
        return INTERRUPTED


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nightgate",
        description="Train, gate and serve TensorFlow models.",
        epilog="Exit codes: 0 done, 1 failed, 2 bad usage or input, 3 refused by the gate.",
    )
    parser.add_argument("--version", action=PrintVersion, nargs=0, help="show the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"nightgate.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


class PrintVersion(argparse.Action):
    """The `--version` flag. It works out its line only when asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(version_line())
        parser.exit()


def version_line() -> str:
    from importlib.metadata import version

    return f"nightgate {version('nightgate')}, TensorFlow {version('tensorflow')}"
