"""What a terminal is left with, when bars, warnings and a sweep's lines are all written to it."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from support.command import QUIET

# Every bar shows at once, and every training warns while its bar is up.
SITE = """
import logging, os, sys, time
from tokexp import progress
from tokexp.pipeline import job

def run_job(one, run_job=job.run_job):
    with progress.progress_bar("outer bar", 10), progress.progress_bar("inner bar", None):
        deadline = time.monotonic() + 60
        while progress.is_wanted and sys.stderr is sys.__stderr__ and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.3)
        logging.getLogger("tokexp.test").warning("look [out]")
        if one.settings.seed == 1:
            os.kill(os.getpid(), 9)
    return run_job(one)

job.run_job, progress._DELAY_SECONDS = run_job, 0
"""


def on_a_terminal(command, **options):
    screen, terminal = pty.openpty()
    process = subprocess.Popen(command, stdout=terminal, stderr=terminal, **options)
    os.close(terminal)
    written = b""
    with suppress(OSError):  # how Linux says that the other end is closed
        while more := os.read(screen, 2**16):
            written += more
    process.wait()
    os.close(screen)
    return written.decode()


def lines_left(written):
    """Plays the few codes that a one-line bar uses."""
    lines, row = [""], 0
    for piece in re.findall(r"\x1b\[[?\d;]*\w|\n|[^\x1b\r\n]+", written):
        if piece == "\n":
            lines, row = [*lines, ""], row + 1
        elif piece == "\x1b[1A":
            row -= 1
        elif piece == "\x1b[2K":
            lines[row] = ""
        elif not piece.startswith("\x1b"):
            lines[row] += piece
    return lines


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["basic", "joblib"])
def test_bars_and_lines_do_not_garble_each_other(tmp_path, launcher):
    (tmp_path / "sitecustomize.py").write_text(SITE)
    sweep = ["-m", "tokenizer=none", "seed=0,1", "threads=1", QUIET, f"hydra/launcher={launcher}"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "TERM": "xterm"}
    written = on_a_terminal([sys.executable, "-m", "tokexp", *sweep], cwd=tmp_path, env=environment)
    lines = lines_left(written)
    assert ("inner bar" in written) == (launcher == "basic")
    assert not any(" bar" in line for line in lines)
    assert lines.count("warning: look [out]") == 2 and "2 of 2 jobs done" in lines
    assert sum(line.startswith(("job 0 seed=0: done", "job 1 seed=1: failed")) for line in lines) == 2
    assert written.rfind("\x1b[?25l") <= written.rfind("\x1b[?25h"), "the cursor stays hidden"
