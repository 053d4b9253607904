import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from tests.phantoms import biased_head, load, save
from tests.processes import BIN, EDA, wait_for

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path_factory):
    """A scheduler's address, its process and its two workers, on loopback, in a folder of their own."""
    folder = tmp_path_factory.mktemp("cluster")
    shared = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "s.json",
    ]
    with ExitStack() as stack:

        def start(*arguments):
            process = stack.enter_context(subprocess.Popen([BIN / "dask", *arguments, *shared], cwd=folder))
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0")
        workers = [start("worker", "--no-nanny", "--nthreads", "1") for _ in range(2)]
        with distributed.Client(scheduler_file=str(folder / "s.json"), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, scheduler, workers


def test_a_killed_worker_costs_no_output(eda, cluster):
    address, _, workers = cluster
    for number in range(10):
        save(Path(f"in/{number}.nii"), biased_head()[0] + number)
    call = ["bfc", "in", "--steps", "2", "--json"]
    with subprocess.Popen(
        [EDA, *call, "-o", "far", "--scheduler", address, "--report", "r.html"], stdout=subprocess.PIPE
    ) as run:
        wait_for(lambda: len(list(Path("far").glob("*.nii"))) >= 2)
        workers[0].kill()
        lines = [json.loads(line) for line in run.stdout]
    assert run.returncode == 0
    assert sorted(Path(line["output"]).name for line in lines) == [f"{number}.nii" for number in range(10)]
    assert Path("r.html").read_text().count('<article class="usual"') == 10
    assert eda(*call, "-o", "near").status == 0
    for path in Path("near").glob("*.nii"):
        assert np.array_equal(load(path), load(Path("far", path.name)))


def test_maps_figures_and_flags_are_those_of_a_local_run(eda, cluster):
    save(Path("in/a.nii"), biased_head()[0])
    [far], [near] = (
        eda("bfc", "in", "-o", name, "--steps", "2", "--uncertainty", f"{name}.nii", "--json", *more).lines()
        for name, more in (("far", ["--scheduler", cluster[0]]), ("near", []))
    )
    assert (far["figures"], far["flags"]) == (near["figures"], near["flags"])
    assert far["figures"]["disagreement_pct"] > 0
    assert np.array_equal(load(Path("far.nii")), load(Path("near.nii")))


def test_a_scheduler_that_dies_fails_the_rest_without_a_traceback(eda, cluster):
    address, scheduler, _ = cluster
    scan = biased_head()[0]
    for number in range(30):
        save(Path(f"in/{number}.nii"), scan)
    command = [EDA, "bfc", "in", "-o", "out", "--steps", "1", "--json", "--scheduler", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        run.stdout.readline()
        scheduler.kill()
        messages = run.communicate()[1]
    assert run.returncode == 1
    assert "the cluster lost this job" in messages
    assert "Traceback" not in messages
