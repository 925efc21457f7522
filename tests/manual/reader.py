"""Follows a page of the manual as its reader would, in an empty directory and on free ports."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.command import NIGHTGATE
from tests.support.server import Server

ROOT = Path(__file__).resolve().parents[2]
_BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# These made the environment that the tests run in, or would run the tests again.
_SETUP = re.compile(r"(\S*/)?(git|cd|pip|make|source|\.|python3? -m (venv|pip)) ")


def steps(page):
    """Each program, and each shell command, in order."""
    for language, block in _BLOCK.findall((ROOT / page).read_text()):
        if language == "python":
            yield shlex.join([sys.executable, "-c", block])
        else:
            lines = re.findall(r"(?:'[^']*'|#.*|\\\n|[^\n])+", block)
            yield from (line for line in lines if line[0] != "#" and not _SETUP.match(line))


def follow(page, folder):
    """What the steps printed. Each must exit with 0, unless its comment says otherwise."""
    path = f"{Path(NIGHTGATE).parent}{os.pathsep}{os.environ['PATH']}"
    printed, server = [], None
    with contextlib.ExitStack() as stack:
        for step in steps(page):
            if step.startswith("nightgate serve "):
                words = shlex.split(step, comments=True)[2:]
                server = stack.enter_context(Server(*(w for w in words if w != "&"), cwd=folder))
                continue
            if server:
                step = step.replace(":8500", f":{server.grpc_port}")
                step = step.replace(":8501", f":{server.http_port}")
            done = subprocess.run(
                step,
                shell=True,
                cwd=folder,
                env=os.environ | {"PATH": path},
                capture_output=True,
                text=True,
                timeout=600,
            )
            promised = re.search(r"# Exits with (\d)", step)
            assert done.returncode == (int(promised[1]) if promised else 0), (step, done.stderr)
            printed.append(done.stdout)
    return "\n".join(printed)
