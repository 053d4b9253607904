"""Running a contender in a process of its own. This one stays small, since children inherit its peak memory."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
EDA = Path(sys.executable).with_name("eda")
MEASURES = {"bfc": "field_error_pct", "mar": "body_mae_hu", "shadow": "lab_error"}
REPEAT_FOR_SECONDS, MOST_ROUNDS = 8, 5


@dataclass(frozen=True)
class Contender:
    name: str
    command: list
    writes: str | None = None
    """The file to score, in the scratch folder that the command runs in."""
    times_itself: bool = False
    items: int = 1


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    error: float | None


def script(name, *arguments):
    return [sys.executable, HERE / name, *arguments]


def measure(contender, scratch, task=None, truth=None):
    """The best of a few runs, for each item."""
    runs, deadline = [], time.monotonic() + REPEAT_FOR_SECONDS
    while not runs or (time.monotonic() < deadline and len(runs) < MOST_ROUNDS):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        runs.append(_run(contender, scratch))
    seconds, megabytes = min(runs)
    error = _error(task, scratch / contender.writes, truth) if truth and contender.writes else None
    return Measured(seconds / contender.items, megabytes, error)


def _run(contender, scratch):
    start = time.perf_counter()
    process = subprocess.Popen(contender.command, cwd=scratch, stdout=subprocess.PIPE)
    with process.stdout:
        printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{contender.name} failed: {contender.command}")
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return float(printed) if contender.times_itself else time.perf_counter() - start, megabytes


def _error(task, result, truth):
    masks = [word for mask in truth.parent.glob("mask.*") for word in ("--mask", mask)]
    rows = subprocess.check_output([EDA, "evaluate", task, result, "--truth", truth, *masks, "--format", "json"])
    return json.loads(rows)[0][MEASURES[task]]
