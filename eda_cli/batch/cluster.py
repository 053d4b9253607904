"""Running jobs on dask.distributed workers that see the same files."""

import logging
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from eda_cli.errors import EdaError
from eda_cli.jobs.job import Job, Outcome, outcome_of
from eda_cli.jobs.loading import Inputs
from eda_cli.jobs.running import Runner

if TYPE_CHECKING:
    from eda_cli.jobs.computing import Computed

CONNECT_SECONDS = 10
_computing = threading.Lock()  # a worker's other threads read and write meanwhile


def run_on_cluster(jobs: list[Job], runner: Runner, address: str) -> Generator[Outcome, None, None]:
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
        futures = client.map(work, jobs, runner=runner, pure=False)
        job_of = {future.key: job for future, job in zip(futures, jobs, strict=True)}
        for future in as_completed(futures, loop=client.loop):
            yield _outcome(future, job_of[future.key])


def work(job: Job, runner: Runner) -> Outcome:
    """Runs on a worker, whose process keeps the model loaded from one job to the next."""
    from eda_cli.jobs.computing import compute

    def compute_in_turn(job: Job, inputs: Inputs) -> "Computed":
        with _computing:
            return compute(job.task, inputs, runner.settings)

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


def _outcome(future: Any, job: Job) -> Outcome:
    try:
        outcome: Outcome = future.result()
    except Exception as error:
        cause = f"the cluster lost this job ({type(error).__name__}); check its scheduler and workers, and run again"
        return outcome_of(job.source, job.output, "failed", cause)
    return outcome
