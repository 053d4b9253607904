"""Running jobs on this machine. Threads read and write while each device computes."""

import queue
import threading
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from eda_cli.errors import EdaError
from eda_cli.jobs.computing import Computed, compute
from eda_cli.jobs.job import Job, Outcome
from eda_cli.jobs.loading import Inputs
from eda_cli.jobs.running import Runner
from eda_cli.settings import Settings, Task
from eda_cli.tasks.device import choose_devices
from eda_cli.tasks.engine import running

JobProgress = Callable[[Job, int, int], None]
LANES = {"cpu": 2, "cuda": 6, "mps": 3}  # jobs in flight for each device, which bounds the memory


def run_locally(jobs: list[Job], runner: Runner, progress: JobProgress) -> Generator[Outcome, None, None]:
    """Outcomes as they finish. If the caller stops early, results that are being written are still completed."""
    devices = choose_devices(runner.settings.device)
    idle: queue.SimpleQueue[tuple[str, ThreadPoolExecutor]] = queue.SimpleQueue()
    stopping = threading.Event()

    def advance(job: Job, done: int, total: int) -> None:
        if stopping.is_set():
            raise EdaError("interrupted")
        progress(job, done, total)

    def compute_on_idle_device(job: Job, inputs: Inputs) -> Computed:
        device, thread = idle.get()
        try:
            advance(job, 0, 1)
            settings = replace(runner.settings, device=device)
            return thread.submit(compute, job.task, inputs, settings, partial(advance, job)).result()
        finally:
            idle.put((device, thread))

    with ExitStack() as stack:
        # Always the same thread for a device, because torch keeps a pool of workers for each caller.
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in devices]
        threads[0].submit(_load_model, jobs[0].task, runner.settings).result()
        for device, thread in zip(devices, threads, strict=True):
            idle.put((str(device), thread))
        lanes = ThreadPoolExecutor(sum(LANES[device.type] for device in devices))
        stack.callback(lanes.shutdown, cancel_futures=True)
        stack.callback(stopping.set)
        for future in as_completed([lanes.submit(runner.attempt, job, compute_on_idle_device) for job in jobs]):
            yield future.result()


def _load_model(task: Task, settings: Settings) -> None:
    """Before any job, so that a damaged model is one error. It stays loaded."""
    with running(task, settings):
        pass
