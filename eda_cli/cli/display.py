"""Printing text that holds other people's file names and tags."""

import json
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from eda_cli.cli.options import Common
from eda_cli.errors import EdaError

PIPE_CLOSED = 141  # what a shell reports for SIGPIPE
NAMED = 3

if TYPE_CHECKING:
    from rich.progress import Progress

    from eda_cli.jobs.job import Job, Outcome


def printable(line: str) -> str:
    """One line that cannot steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def say(line: str) -> None:
    """A message, on stderr. The work goes on if nobody listens any more."""
    with suppress(OSError):
        print(printable(line), file=sys.stderr, flush=True)


def emit(line: str) -> None:
    """A result, on stdout. A reader that has gone stops the run, as it stops any Unix program."""
    try:
        encoding = sys.stdout.encoding or "utf-8"  # a pipe on Windows has few letters
        print(printable(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError as error:
        raise SystemExit(PIPE_CLOSED) from error
    except OSError as error:
        raise EdaError(f"cannot write to stdout: {error.strerror}; send it somewhere else") from error


def ignored_line(ignored: dict[str, list[Path]], most: int | None = NAMED) -> str:
    """The count for each reason, with the first few paths."""
    parts = []
    for reason, paths in ignored.items():
        named = [str(path) for path in paths[:most]]
        parts.append(f"{len(paths)} {reason} ({', '.join(named)}{', ...' * (len(named) < len(paths))})")
    return f"ignored: {'; '.join(parts)}"


def progress_bar(total: int) -> "Progress":
    """With one task. While it runs, lines printed to stderr appear above it."""
    from rich import progress
    from rich.console import Console

    columns = [progress.BarColumn(), progress.TaskProgressColumn(), progress.TextColumn("{task.description}")]
    columns += [progress.TimeRemainingColumn(), progress.TextColumn("left")]
    console = Console(stderr=True, soft_wrap=True)
    bar = progress.Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty())
    bar.add_task("", total=total)
    return bar


class Display:
    """The messages of one run."""

    def __init__(self, options: Common, total: int) -> None:
        self.options, self.total, self.started = options, total, time.monotonic()
        self.counts: Counter[str] = Counter()
        self.under_way: dict[Path | None, float] = {}
        self.bar = progress_bar(total) if sys.stderr.isatty() and not (options.quiet or options.dry_run) else None

    def __enter__(self) -> Self:
        if self.bar:
            self.bar.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self.bar:
            self.bar.stop()
        counts = ", ".join(f"{count} {status}" for status, count in sorted(self.counts.items())) or "0 done"
        if error_type in (KeyboardInterrupt, SystemExit):
            say(f"eda: interrupted after {counts}; run the same command again to do the rest")
        elif error_type is None and self.total > 1 and not self.options.quiet:
            say(f"{counts} in {time.monotonic() - self.started:.1f} s")

    def advance(self, job: "Job", done: int, total: int) -> None:
        """Progress within one job."""
        self.under_way[job.output] = done / total
        self._move_bar()

    def mention(self, ignored: dict[str, list[Path]]) -> None:
        """One line for all that is no input."""
        if ignored and not self.options.quiet:
            say(ignored_line(ignored, None if self.options.verbose else NAMED))

    def show(self, outcome: "Outcome") -> None:
        self.counts[outcome.status] += 1
        self.under_way.pop(outcome.output, None)
        self._move_bar()
        if self.options.json:
            emit_json(outcome)
        if outcome.status == "failed":
            names_it = str(outcome.input) in outcome.message and (outcome.series or "") in outcome.message
            say(
                f"{'eda' if self.total == 1 else 'failed'}: {'' if names_it else outcome.label + ': '}{outcome.message}"
            )
        elif self.options.dry_run and not self.options.json:
            emit(self._line(outcome))
        elif not self.options.quiet and self._is_news(outcome):
            say(self._line(outcome))

    def _is_news(self, outcome: "Outcome") -> bool:
        """Under a progress bar, a job that simply worked needs no line."""
        is_notable = outcome.notes or outcome.flags or not outcome.output
        return bool(not self.bar or self.total == 1 or self.options.verbose or is_notable)

    def _line(self, outcome: "Outcome") -> str:
        line = f"{outcome.status}: {outcome.label}" + (f" -> {outcome.output}" if outcome.output else "")
        stages = ", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in outcome.seconds.items())
        flags = f"flagged: {', '.join(outcome.flags)}" * bool(outcome.flags)
        details = [outcome.message, *outcome.notes, flags, stages * self.options.verbose]
        return line + "".join(f" ({detail})" for detail in details if detail)

    def _move_bar(self) -> None:
        if self.bar:
            done, begun = self.counts.total(), sum(self.under_way.copy().values())  # other threads add to it
            self.bar.update(self.bar.task_ids[0], completed=done + begun, description=f"{done} of {self.total}")


def emit_json(outcome: "Outcome") -> None:
    """One line on stdout, without the keys that have nothing to say."""
    line = {"input": str(outcome.input), "output": outcome.output and str(outcome.output), "status": outcome.status}
    assessed = {"figures": outcome.figures, "flags": outcome.flags} if outcome.figures else {}
    details = {
        "series": outcome.series,
        "error" if outcome.status == "failed" else "reason": outcome.message,
        **{role: str(path) for role, path in outcome.used.items()},
        "notes": outcome.notes,
        "timings": outcome.seconds,
    }
    emit(json.dumps(line | assessed | {name: value for name, value in details.items() if value}))
