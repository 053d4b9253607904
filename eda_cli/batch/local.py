"""Running jobs on this machine. Threads read and write while others compute."""

import queue
import threading
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import torch

from eda_cli import io
from eda_cli.errors import EdaError
from eda_cli.jobs.computing import Computed, compute
from eda_cli.jobs.job import Job, Outcome
from eda_cli.jobs.loading import Inputs
from eda_cli.jobs.running import Runner, has_record
from eda_cli.networks.repeatable import using_threads
from eda_cli.settings import Settings, Task
from eda_cli.tasks.cores import workers_for
from eda_cli.tasks.device import choose_devices
from eda_cli.tasks.engine import running

JobProgress = Callable[[Job, int, int], None]
SPARE_JOBS = {"cpu": 1, "cuda": 5, "mps": 2}  # being read or written for each device, which bounds the memory
SHARED_VOXELS = {"bfc": 2**26, "mar": 2**21, "shadow": 2**26}
"""In the jobs that a CPU computes at once. A longer CT scan does better to share the threads among its own slices."""


def run_locally(jobs: list[Job], runner: Runner, progress: JobProgress) -> Generator[Outcome, None, None]:
    """Outcomes as they finish. If the caller stops early, computing stops, and writing is completed."""
    devices = choose_devices(runner.settings.device)
    shares = _shares([job for job in jobs if runner.overwrite or not has_record(job)], runner.settings, devices)
    idle: queue.SimpleQueue[tuple[Settings, ThreadPoolExecutor]] = queue.SimpleQueue()
    stopping = threading.Event()

    def check_in() -> None:
        if stopping.is_set():
            raise EdaError("interrupted")

    def compute_on_idle_share(job: Job, inputs: Inputs) -> Computed:
        settings, thread = idle.get()
        try:
            check_in()
            return thread.submit(compute, job.task, inputs, settings, partial(progress, job), check_in).result()
        finally:
            idle.put((settings, thread))

    with ExitStack() as stack:
        stack.enter_context(using_threads(None))  # a share's count is also torch's default, until this restores it
        # Always the same thread for a share, because torch keeps a pool of workers for each caller.
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in shares]
        threads[0].submit(_load_model, jobs[0].task, shares[0]).result()
        for share in zip(shares, threads, strict=True):
            idle.put(share)
        lanes = ThreadPoolExecutor(len(shares) + sum(SPARE_JOBS[device.type] for device in devices))
        stack.callback(lanes.shutdown, cancel_futures=True)
        stack.callback(stopping.set)
        for future in as_completed([lanes.submit(runner.attempt, job, compute_on_idle_share) for job in jobs]):
            yield future.result()


def _shares(jobs: list[Job], settings: Settings, devices: list[torch.device]) -> list[Settings]:
    """The settings of each job that computes at a time: one for each GPU, or several that share the CPU."""
    threads = settings.threads or torch.get_num_threads()
    workers = workers_for(len(jobs), threads) if devices[0].type == "cpu" else 1
    if workers > 1:
        workers = workers_for(len(jobs), threads, SHARED_VOXELS[jobs[0].task] // max(map(_voxel_count, jobs)))
    return [replace(settings, device=str(device), threads=threads // workers) for device in devices] * workers


def _voxel_count(job: Job) -> int:
    try:
        return max(io.voxel_count(job.source), 1)
    except EdaError:  # the job will say so
        return 1


def _load_model(task: Task, settings: Settings) -> None:
    """Before any job, so that a damaged model is one error. It stays loaded."""
    with running(task, settings):
        pass
