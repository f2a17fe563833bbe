"""Where the jobs of one wave run: here in turn, here side by side, or through submitit.

Hydra's launcher plugins supply the options. Their own launch step is not used: it gives every job the same CPU
request, and gives up on all jobs when one is lost.
"""

import queue
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokexp.errors import InputError, import_extra
from tokexp.limits import usable_cores
from tokexp.store import attempt, layout
from tokexp.store.plan import Job
from tokexp.sweep.execute import execute, execute_alone
from tokexp.sweep.isolation import Worker

EXTRAS = {"joblib": "joblib", "submitit_local": "slurm", "submitit_slurm": "slurm"}
# submitit takes these for any cluster, and all others with the cluster's name in front.
_PORTABLE_OPTIONS = (
    *("timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node"),
    *("mem_gb", "nodes", "name", "stderr_to_stdout"),
)


@dataclass(frozen=True)
class Launcher:
    name: str = "basic"
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def is_local(self) -> bool:
        """A cluster's data may be on its nodes only."""
        return self.name != "submitit_slurm"

    def launch(self, jobs: Sequence[Job], worker: Worker) -> None:
        if self.name == "basic":
            for job in jobs:
                execute(job, worker)
        elif self.name == "joblib":
            for threads, group in _by_threads(jobs).items():
                _launch_side_by_side(group, threads, self.options)
        elif self.name == "submitit_local":  # its executor starts all that it is given at once
            for threads, group in _by_threads(jobs).items():
                width = max(usable_cores() // (threads or self.options["cpus_per_task"] or 1), 1)
                for start in range(0, len(group), width):
                    _launch_through_submitit(group[start : start + width], "local", self.options)
        else:
            _launch_through_submitit(jobs, "slurm", self.options)


def _by_threads(jobs: Sequence[Job]) -> dict[int | None, list[Job]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[job.settings.threads].append(job)
    return groups


def share_cores(cores: int, wanted_jobs: int, threads: int | None) -> tuple[int, int]:
    """(jobs at a time, cores for each), such that together they need no more cores than there are."""
    width = max(min(wanted_jobs, cores // (threads or 1)), 1)
    return width, threads or cores // width


def _launch_side_by_side(jobs: Sequence[Job], threads: int | None, options: dict[str, Any]) -> None:
    joblib = import_extra("joblib", "joblib", "hydra/launcher=joblib")
    wanted = min(joblib.effective_n_jobs(options["n_jobs"]), len(jobs))
    width, share = share_cores(usable_cores(), wanted, threads)
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def execute_on_idle_worker(job: Job) -> None:
        worker = idle.get()
        try:
            execute(job.model_copy(update={"core_share": share if width > 1 else None}), worker)
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        for _ in range(width):
            idle.put(stack.enter_context(Worker(share)))
        # Threads suffice, since each only waits for its worker process.
        parallel = joblib.Parallel(n_jobs=width, backend="threading", verbose=options["verbose"])
        parallel(joblib.delayed(execute_on_idle_worker)(job) for job in jobs)


def _launch_through_submitit(jobs: Sequence[Job], cluster: str, options: dict[str, Any]) -> None:
    submitit = import_extra("submitit", "slurm", f"hydra/launcher=submitit_{cluster}")
    given = {key if key in _PORTABLE_OPTIONS else f"{cluster}_{key}": value for key, value in options.items()}
    log_folder = given.pop(f"{cluster}_submitit_folder")
    retries = {key: given.pop(key) for key in ["slurm_max_num_timeout"] if key in given}
    submitted: list[tuple[Job, Any]] = []
    try:
        for threads, group in _by_threads(jobs).items():
            cpus = max(threads or 1, options["cpus_per_task"] or 1)
            shared = [job.model_copy(update={"core_share": cpus}) for job in group]
            for job in shared:  # so that a failure found afterwards is this attempt's
                Path(job.folder, layout.FAILURE).unlink(missing_ok=True)
            try:
                executor = submitit.AutoExecutor(log_folder, cluster=cluster, **retries)
                executor.update_parameters(**given | {"cpus_per_task": cpus})
                submitted += zip(shared, executor.map_array(execute_alone, shared), strict=True)
            except (RuntimeError, NameError, ValueError) as error:  # how submitit and sbatch refuse
                raise InputError(
                    f"The jobs could not be submitted: {str(error).strip()}\nMend that, then: "
                    f"tokexp resume {Path(group[0].folder).parent} hydra/launcher=submitit_{cluster} ..."
                ) from error
        for job, handle in submitted:
            handle.wait()
            _record_if_lost(job, handle)
    except (KeyboardInterrupt, InputError):
        for _, handle in submitted:
            handle.cancel(check=False)
        raise


def _record_if_lost(job: Job, handle: Any) -> None:
    """A job that the scheduler ended could not record that itself."""
    if not Path(job.folder, layout.FAILURE).exists():
        cause = f"Cluster job {handle.job_id} ended as {handle.state}, with no result. See {handle.paths.stderr}."
        attempt.record_failure(job, attempt.Failure(cause=cause))
