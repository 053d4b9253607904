"""Which images under a path suit a task, and what their outputs are called."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from eda_cli import io
from eda_cli.errors import EdaError, UnsuitableError
from eda_cli.io.formats import files_named_by, stem_of
from eda_cli.jobs.job import Job, why_unsuitable
from eda_cli.jobs.loading import SIDE_ROLES, mask_files
from eda_cli.jobs.paths import real
from eda_cli.settings import Settings, Task

LISTED = 6


@dataclass
class Selection:
    suitable: list[io.Source] = field(default_factory=list)
    skipped: list[tuple[io.Source, str]] = field(default_factory=list)


def select(task: Task, sources: list[io.Source], was_named: bool, series: str | None, settings: Settings) -> Selection:
    """`series` is a series' number, UID or name."""
    selection = Selection()
    for source in sources:
        if series is not None and series not in (str(source.series_number), source.series_uid, source.name):
            continue
        if source.is_output and not was_named and series is None:
            continue
        if reason := why_unsuitable(task, source, settings, was_named):
            selection.skipped.append((source, reason))
        else:
            selection.suitable.append(source)
    return selection


def nothing_suits(
    task: Task, where: object, sources: list[io.Source], selection: Selection, series: str | None
) -> EdaError:
    if len(selection.skipped) == 1:
        return UnsuitableError(f"{where}: {selection.skipped[0][1]}")
    if selection.skipped:
        reasons = _listed(list(dict.fromkeys(reason.partition(";")[0] for _, reason in selection.skipped)))
        return UnsuitableError(f"nothing in {where} suits {task} ({reasons}); `eda info` lists what is there")
    if series is not None and sources:
        return EdaError(f"{where} has no series {series}; choose one of {_listed([source.name for source in sources])}")
    if sources:
        return EdaError(f"{where} holds only eda's own outputs; to restore one again, name its file or its --series")
    return EdaError(f"{where} holds no image that eda reads; check the path")


def too_many(where: object, sources: list[io.Source], output: Path) -> EdaError:
    names = _listed([source.name for source in sources])
    remedy = "give a folder as the output" if io.format_of(output) else "name each one on its own"
    remedy = "pick one with --series, or " * any(source.stack for source in sources) + remedy
    return EdaError(f"{output} can take one result, but {where} has {len(sources)} images ({names}); {remedy}")


def output_for_one(source: io.Source, output: Path) -> Path:
    """A name with an image extension is the file. Any other is a folder, which a DICOM series goes straight into."""
    return output if io.format_of(output) or source.format == "dicom" else output / source.name


def side_output_in(folder: Path, task: Task, relative: Path) -> Path:
    """For the result at `relative`, its field or mask under `folder`."""
    return folder / relative.with_name(
        f"{stem_of(relative)}_{SIDE_ROLES[task]}{'.png' if task == 'shadow' else '.nii.gz'}"
    )


def job_for_one(
    task: Task, path: Path, output: Path, mask: Path | None, side: Path | None, series: str | None, settings: Settings
) -> Job:
    sources = io.find_sources(path)
    selection = select(task, sources, path.is_file(), series, settings)
    if not selection.suitable:
        raise nothing_suits(task, path, sources, selection, series)
    if len(selection.suitable) > 1:
        raise too_many(path, selection.suitable, output)
    job = single_job(task, selection.suitable[0], output, mask, side)
    check_no_clash([job])
    return job


def single_job(task: Task, source: io.Source, output: Path, mask: Path | None, side: Path | None) -> Job:
    if side and not io.format_of(side):
        side = side_output_in(side, task, Path(source.name))
    return Job(task, source, output_for_one(source, output), mask, side)


def check_no_clash(jobs: list[Job], other_inputs: Sequence[Path] = ()) -> None:
    """No two outputs share a file, and none replaces anything that is read."""
    masks = {job.mask for job in jobs if job.mask and job.mask.exists()}
    inputs = [*other_inputs, *(file for job in jobs for file in job.source.files)]
    read = {_key(file) for file in inputs} | {_key(file) for mask in masks for file in _files_of_mask(mask)}
    written: dict[str, Job] = {}
    for job in jobs:
        for output in filter(None, (job.output, job.side_output)):
            for key in map(_key, files_named_by(output)):
                if key in read:
                    raise EdaError(f"{output} would overwrite an input; choose another output")
                if key in written:
                    both = f"{written[key].source.path} and {job.source.path}"
                    both = f"two outputs of {job.source.path}" if written[key] is job else both
                    raise EdaError(f"{both} would both be written to {output}; give each its own name")
                written[key] = job


def _files_of_mask(mask: Path) -> list[Path]:
    try:
        return mask_files(mask)
    except EdaError:  # its own job will say so
        return [mask]


def _key(path: Path) -> str:
    """Without case, since many file systems have none."""
    return str(real(path)).casefold()


def _listed(names: list[str]) -> str:
    return ", ".join(names[:LISTED]) + ", ..." * (len(names) > LISTED)
