"""One job through its three stages."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from eda_cli import io
from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.jobs.job import Job, Outcome, outcome_of, up_to_date
from eda_cli.jobs.loading import Inputs, identity_of, missing_outputs, read_inputs, read_result
from eda_cli.jobs.saving import save
from eda_cli.settings import Settings

if TYPE_CHECKING:
    from eda_cli.jobs.computing import Computed

Compute = Callable[[Job, Inputs], "Computed"]
Previewer = Callable[[Job, Inputs, np.ndarray, np.ndarray | None], Any]
"""(job, inputs, the result's values, the field or mask where it is known) → what a report shows."""


@dataclass(frozen=True)
class Runner:
    """What all jobs of a run share. It can be sent to another machine."""

    settings: Settings
    overwrite: bool = False
    previewer: Previewer | None = None

    def attempt(self, job: Job, compute: Compute) -> Outcome:
        """`run`, with any error as the outcome, so that one bad file cannot stop a batch."""
        try:
            return self.run(job, compute)
        except EdaError as error:
            if isinstance(error, UnsuitableError) and not job.was_named:
                return outcome_of(job.source, None, "skipped", str(error))
            return outcome_of(job.source, job.output, "failed", str(error))
        except Exception as error:
            return outcome_of(job.source, job.output, "failed", f"internal error {error!r}; please report it")

    def rehearse(self, job: Job) -> Outcome:
        """What `attempt` would do, from headers and hashes alone."""
        try:
            missing = missing_outputs(job, self.settings, identity_of(job, self.settings), self.overwrite)
        except EdaError as error:
            return outcome_of(job.source, job.output, "failed", str(error))
        return outcome_of(job.source, job.output, "planned") if missing else up_to_date(job)

    def has_finished(self, job: Job) -> bool:
        """The input is hashed only if there is a record to compare it with."""
        return has_record(job) and self.rehearse(job).status == "skipped"

    def run(self, job: Job, compute: Compute) -> Outcome:
        seconds: dict[str, float] = {}
        with _timed(seconds, "read"):
            identity = identity_of(job, self.settings)
            outputs = missing_outputs(job, self.settings, identity, self.overwrite)
            if not outputs:
                return up_to_date(job, self._stored_preview(job))
            inputs = read_inputs(job, self.settings)
        with _timed(seconds, "compute"):
            computed = compute(job, inputs)
        with _timed(seconds, "write"):
            while outputs:
                try:
                    save(job, inputs.before, computed, outputs, identity, self.overwrite)
                    break
                except EdaError:  # which is no failure if another run has just written the same output
                    tried, outputs = outputs, missing_outputs(job, self.settings, identity, self.overwrite)
                    if len(outputs) >= len(tried):
                        raise
        if not outputs:
            return up_to_date(job, self._stored_preview(job))
        preview = self.previewer and self.previewer(job, inputs, computed.values, computed.side)
        notes = inputs.before.notes + computed.notes
        return outcome_of(job.source, job.output, "done", notes=notes, seconds=seconds, preview=preview)

    def _stored_preview(self, job: Job) -> Any:
        if not self.previewer:
            return None
        inputs = read_inputs(job, self.settings)
        return self.previewer(job, inputs, read_result(job, self.settings), None)


def has_record(job: Job) -> bool:
    return os.path.lexists(io.sidecar_of(job.output))


@contextmanager
def _timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[stage] = round(time.perf_counter() - start, 3)
