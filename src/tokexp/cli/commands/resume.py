"""Run the jobs of a sweep that are missing or failed. Overrides add grid points, or name a launcher."""

import argparse
import logging
from pathlib import Path

from tokexp.cli.composer import Composer
from tokexp.cli.display import conclude_sweep
from tokexp.cli.hydra_options import launcher_for
from tokexp.errors import InputError
from tokexp.store.plan import Plan
from tokexp.sweep.isolation import Worker
from tokexp.sweep.resume import resume_sweep

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", type=Path, metavar="SWEEP", help="a sweep's folder")
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE", help="such as vocab_size=8192,16384")


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.sweep.absolute()
    composer = Composer()
    overrides = composer.parse(arguments.overrides)
    if "experiment" in overrides.axes:
        raise InputError("A resume cannot add an experiment. Name the values to add, such as vocab_size=8192.")
    launcher = launcher_for(composer, overrides, folder)
    # A stored launcher's options could hold shell commands, so they are never taken from the folder.
    if (first := Plan.load(folder).launcher) != "basic" and launcher.name == "basic":
        log.warning("This runs the jobs here, one at a time. To launch them as before, add hydra/launcher=%s.", first)
    with Worker() as worker:
        resume_sweep(folder, {key: axis.resolved() for key, axis in overrides.axes.items()}, launcher, worker)
    return conclude_sweep(folder)
