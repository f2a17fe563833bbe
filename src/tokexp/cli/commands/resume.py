"""Run the jobs of a sweep that are missing, failed or damaged. Overrides add grid points, or name a launcher."""

import argparse
import functools
import logging
from pathlib import Path
from typing import Any

from tokexp.cli.display import conclude_sweep
from tokexp.compose import choice_values
from tokexp.compose.composer import Composer
from tokexp.compose.hydra_options import launcher_for
from tokexp.compose.search import take_trial_count
from tokexp.errors import InputError
from tokexp.store.plan import Plan
from tokexp.sweep.isolation import Worker
from tokexp.sweep.resume import resume_sweep, stored_choices

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", type=Path, metavar="SWEEP", help="a sweep's folder")
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE", help="such as vocab_size=8192,16384")
    parser.add_argument("--config-dir", "-cd", metavar="DIR", help="your own YAML files, for a choice that is new")


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.sweep.absolute()
    composer = Composer(extra_dir=arguments.config_dir)
    plan = Plan.load(folder)  # before the lock, which would create a mistyped folder
    stored = stored_choices(plan)
    overrides = composer.parse(arguments.overrides, known_choices=stored)
    if "experiment" in overrides.axes:
        raise InputError("A resume cannot add an experiment. Name the values to add, such as vocab_size=8192.")
    n_trials = take_trial_count(overrides, plan.search)
    launcher = launcher_for(composer, overrides, folder)
    # A stored launcher's options could hold shell commands, so they are never taken from the folder.
    if plan.launcher != "basic" and launcher.name == "basic":
        message = "This runs the jobs here, one at a time. To launch them as before, add hydra/launcher=%s."
        log.warning(message, plan.launcher)

    @functools.cache
    def values_of(group: str, choice: str) -> dict[str, Any]:
        return stored.get((group, choice)) or choice_values(group, choice, arguments.config_dir)

    with Worker() as worker:
        axes = {key: axis.resolved() for key, axis in overrides.axes.items()}
        resume_sweep(folder, axes, values_of, launcher, worker, n_trials)
    return conclude_sweep(folder)
