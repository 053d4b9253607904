"""Carrying out a plan: on this machine, or on dask.distributed workers that see the same files."""

import logging
import math
import queue
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from eda_cli import catalog, io
from eda_cli.errors import EdaError
from eda_cli.jobs.job import Job, Outcome, outcome_of
from eda_cli.jobs.pipeline import Computed, Runner, compute, has_record
from eda_cli.jobs.plan import Plan
from eda_cli.settings import Settings
from eda_cli.tasks.task import Inputs, Task

if TYPE_CHECKING:
    import torch
    from distributed import Future

JobProgress = Callable[[Job, int, int], None]
SPARE_JOBS = {"cpu": 1, "cuda": 5, "mps": 2}  # being read or written for each device, which bounds the memory


CONNECT_SECONDS = 10
_computing = threading.Lock()  # a worker's other threads read and write meanwhile


def run_plan(
    plan: Plan, runner: Runner, scheduler: str | None = None, progress: JobProgress = lambda *_: None
) -> Generator[Outcome, None, None]:
    """Jobs go on in the background until the generator ends or is closed."""
    yield from plan.settled
    if plan.jobs:
        yield from _run_jobs(plan.jobs, runner, scheduler, progress)


def rehearse_plan(plan: Plan, runner: Runner) -> Generator[Outcome, None, None]:
    """What a run would do. Nothing is written."""
    yield from plan.settled
    if plan.jobs:
        _check_weights(plan.jobs[0].task, runner.settings)
    yield from map(runner.rehearse, plan.jobs)


def _run_jobs(
    jobs: list[Job], runner: Runner, scheduler: str | None, progress: JobProgress
) -> Generator[Outcome, None, None]:
    if scheduler:
        _check_weights(jobs[0].task, runner.settings)
        yield from _run_on_cluster(jobs, runner, scheduler)
    elif len(jobs) == 1 and not runner.previewer and runner.has_finished(jobs[0]):
        yield runner.finished(jobs[0])  # without torch, whose import is most of what resuming under xargs would cost
    else:
        from eda_cli.runtime.device import choose_devices

        devices = choose_devices(runner.settings.device)
        spare = sum(SPARE_JOBS[device.type] for device in devices)
        for group, shares in _rounds(jobs, runner, devices):
            yield from _run_locally(group, shares, spare, runner, progress)


def _check_weights(task: Task, settings: Settings) -> None:
    """For a run that does not load the model here."""
    catalog.read_weights(catalog.read_config(task.name, settings.model), settings.model)


def _run_locally(
    jobs: list[Job], shares: list[Settings], spare: int, runner: Runner, progress: JobProgress
) -> Generator[Outcome, None, None]:
    """Threads read and write while others compute. If the caller stops early, only writing is completed."""
    from eda_cli.runtime.threads import using_threads

    idle: queue.SimpleQueue[tuple[Settings, ThreadPoolExecutor]] = queue.SimpleQueue()
    stopping = threading.Event()

    def check_in() -> None:
        if stopping.is_set():
            raise EdaError("interrupted")

    def compute_on_idle_share(job: Job, inputs: Inputs) -> Computed:
        settings, thread = idle.get()
        try:
            check_in()
            return thread.submit(compute, job, inputs, settings, partial(progress, job), check_in).result()
        finally:
            idle.put((settings, thread))

    with ExitStack() as stack:
        stack.enter_context(using_threads(None))  # a share's count is also torch's default, until this restores it
        # Always the same thread for a share, because torch keeps a pool of workers for each caller.
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in shares]
        threads[0].submit(_load_model, jobs[0].task, shares[0]).result()
        for share in zip(shares, threads, strict=True):
            idle.put(share)
        lanes = ThreadPoolExecutor(len(shares) + spare)
        stack.callback(lanes.shutdown, cancel_futures=True)
        stack.callback(stopping.set)
        for future in as_completed([lanes.submit(runner.attempt, job, compute_on_idle_share) for job in jobs]):
            yield future.result()


def _rounds(
    jobs: list[Job], runner: Runner, devices: list["torch.device"]
) -> Iterator[tuple[list[Job], list[Settings]]]:
    """Groups of jobs, with the settings of each that computes at a time: one for each GPU, or several on the CPU.

    Jobs too large for all the CPU's workers come last, so that they do not slow the others.
    """
    import torch

    from eda_cli.runtime.threads import workers_for

    threads, room = runner.settings.threads or torch.get_num_threads(), jobs[0].task.shared_voxels
    to_compute = [runner.overwrite or not has_record(job) for job in jobs]
    most = workers_for(sum(to_compute), threads) if devices[0].type == "cpu" else 1
    sizes = [_voxel_count(job) if most > 1 and computes else 0 for job, computes in zip(jobs, to_compute, strict=True)]
    for is_large in (False, True):
        if group := {index: size for index, size in enumerate(sizes) if (size * most > room) == is_large}:
            workers = workers_for(sum(map(bool, group.values())), threads, room // max(1, *group.values()))
            shares = [replace(runner.settings, device=str(device), threads=threads // workers) for device in devices]
            yield [jobs[index] for index in group], shares * workers


def _voxel_count(job: Job) -> int:
    try:
        return max(math.prod(io.shape_of(job.source)), 1)
    except EdaError:  # the job will say so
        return 1


def _load_model(task: Task, settings: Settings) -> None:
    """Before any job, so that a damaged model is one error. It stays loaded."""
    with task.running(settings):
        pass


def _run_on_cluster(jobs: list[Job], runner: Runner, address: str) -> Generator[Outcome, None, None]:
    """dask repeats a dead worker's jobs. That is safe: outputs appear whole, and finished ones are skipped."""
    try:
        from distributed import Client, as_completed
    except ImportError as error:
        raise EdaError("--scheduler needs dask; install eda-cli with its extra, [cluster]") from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise EdaError(f"cannot reach a dask scheduler at {address}; check the address, and that it runs") from error
    with _without_dask_logs(), client:
        futures = client.map(_work, jobs, runner=runner, pure=False)
        job_of = {future.key: job for future, job in zip(futures, jobs, strict=True)}
        for future in as_completed(futures, loop=client.loop):
            yield _outcome(future, job_of[future.key])


def _work(job: Job, runner: Runner) -> Outcome:
    """Runs on a worker, whose process keeps the model loaded from one job to the next."""

    def compute_in_turn(job: Job, inputs: Inputs) -> Computed:
        with _computing:
            return compute(job, inputs, runner.settings)

    return runner.attempt(job, compute_in_turn)


@contextmanager
def _without_dask_logs() -> Iterator[None]:
    """The client logs tracebacks when its scheduler dies. Each lost job says so in one line."""
    logger = logging.getLogger("distributed.client")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _outcome(future: "Future", job: Job) -> Outcome:
    try:
        outcome: Outcome = future.result()
    except Exception as error:
        cause = f"the cluster lost this job ({type(error).__name__}); check its scheduler and workers, and run again"
        return outcome_of(job.source, job.output, "failed", cause)
    return outcome
