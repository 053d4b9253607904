import os
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.phantoms import biased_head, load, save
from tests.processes import EDA, wait_for

SCAN = biased_head()[0]


@contextmanager
def serving(workers):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own paths are too long for a socket
        path = Path(folder, "eda.sock")
        command = [EDA, "serve", "--socket", path, "--workers", str(workers), "--device", "cpu"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd="/") as process:
            try:
                assert process.stderr.readline().startswith("ready")
                yield path, process
            finally:
                process.terminate()


@contextmanager
def answering(program):
    """One call, for which a worker runs the function `program` of the given source. Yields the address."""
    script = (
        "import socket, sys, time; from eda_cli.cli.server import _answer\n"
        f"{program}\nwith socket.socket(fileno=int(sys.argv[1])).accept()[0] as client: _answer(client, program)"
    )
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/eda.sock")
        listener.listen()
        command = [sys.executable, "-c", script, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as worker:
            try:
                yield listener.getsockname()
            finally:
                worker.kill()


@pytest.fixture(scope="module")
def address():
    with serving(2) as (path, _):
        yield path


def start(address, *arguments, program=(EDA,), **options):
    environment = os.environ | {"EDA_SERVER": str(address)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*program, *map(str, arguments), "--steps", "1"], env=environment, **pipes, **options)


def served(address, *arguments, **options):
    with start(address, *arguments, **options) as client:
        out, err = client.communicate(timeout=120)
    return client.returncode, out, err


@pytest.mark.parametrize(
    "call",
    ["scan.nii -o {}.nii --field {}/fields", "absent.nii -o {}.nii --json", "broken.nii -o {}.nii", "scan.nii --wrong"],
)
def test_a_served_command_says_and_writes_the_same(eda, address, call):
    save(Path("scan.nii"), SCAN), Path("broken.nii").write_text("no image")
    here = eda("bfc", *call.replace("{}", "near").split(), "--steps", 1)
    status, out, err = served(address, "bfc", *call.replace("{}", "far").split(), umask=0o027)
    assert (status, out, err) == (here.status, here.out.replace("near", "far"), here.err.replace("near", "far"))
    if not status:
        assert np.array_equal(load("far.nii"), load("near.nii"))
        assert stat.S_IMODE(Path("far.nii").stat().st_mode) == 0o640


def test_a_client_loads_neither_numpy_nor_torch(address, tmp_path):
    script = (
        "import sys; from eda_cli.cli.main import main; print(main(sys.argv[1:]), {'numpy', 'torch'} & {*sys.modules})"
    )
    call = ("bfc", save(tmp_path / "scan.nii", SCAN), "-o", tmp_path / "out.nii")
    assert served(address, *call, program=(sys.executable, "-c", script))[1] == "0 set()\n"


def test_more_clients_than_workers_each_work_in_their_own_folder(address, tmp_path):
    folders = [save(tmp_path / f"{number}/scan.nii", SCAN * (number + 1)).parent for number in range(5)]
    clients = [start(address, "bfc", "scan.nii", "-o", "out.nii", cwd=folder) for folder in folders]
    assert [(client.communicate(timeout=120)[1], client.returncode) for client in clients] == [
        ("done: scan.nii -> out.nii\n", 0)
    ] * 5
    means = [load(folder / "out.nii").mean() for folder in folders]
    assert np.divide(means, means[0]) == pytest.approx(range(1, 6), rel=0.02)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_client_stops_its_batch_and_not_the_server(address, tmp_path, stop):
    for number in range(40):
        save(tmp_path / f"in/{number}.nii", SCAN)
    with start(address, "bfc", "in", "-o", "out", "--json", cwd=tmp_path) as client:
        client.stdout.readline()
        client.send_signal(stop)
        err = client.communicate(timeout=120)[1]  # which ends once the worker has let go of the pipes
    assert (client.returncode, "interrupted after" in err) == (130 if stop == signal.SIGINT else -stop, True)
    assert len(list(tmp_path.glob("out/*.nii"))) < 40
    assert served(address, "bfc", "in/0.nii", "-o", "after.nii", cwd=tmp_path)[0] == 0


def test_only_its_owner_can_use_the_socket_and_no_second_server_takes_it(eda, address):
    assert stat.S_IMODE(address.stat().st_mode) == 0o600
    Path("notes").write_text("mine")
    for path, cause in ((address, "listens at"), ("notes", "something else has that name")):
        result = eda("serve", "--socket", path)
        assert (result.status, cause in result.err) == (2, True)
    assert address.is_socket() and Path("notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("greeting", "cause"), [(b"0.0.1\n", "is eda 0.0.1"), (b"", "ended before"), (None, "no server answers")]
)
def test_another_version_or_a_dead_server_is_a_clear_error(eda, monkeypatch, greeting, cause):
    def greet():
        with other.accept()[0] as client:
            client.sendall(greeting)

    monkeypatch.setenv("EDA_SERVER", "other.sock")
    with socket.socket(socket.AF_UNIX) as other:
        other.bind("other.sock")
        if greeting is not None:
            other.listen()
            threading.Thread(target=greet, daemon=True).start()
        result = eda("bfc", "scan.nii", "-o", "out.nii")
    assert (result.status, cause in result.err) == (2, True)


def test_an_ended_server_leaves_no_socket_and_no_traceback():
    with serving(1) as (path, process):
        process.terminate()
        assert (process.stderr.read(), process.wait()) == ("", 143)
        wait_for(lambda: not path.exists())


def test_a_bug_reaches_the_client_as_it_would_without_a_server():
    with answering("def program(_): raise ValueError('a bug')") as path:
        status, _, err = served(path, "bfc", "scan.nii")
    assert (status, err.splitlines()[-1]) == (1, "ValueError: a bug")


WAITS_TWICE = """
def program(_):
    for _ in range(2):
        try: print(flush=True); time.sleep(20); return 0
        except KeyboardInterrupt: pass
    return 130"""


def test_a_second_ctrl_c_is_passed_on_too():
    with answering(WAITS_TWICE) as path, start(path, "bfc", "scan.nii") as client:
        for _ in range(2):
            client.stdout.readline()
            client.send_signal(signal.SIGINT)
        assert client.wait() == 130


def test_a_client_that_ignores_ctrl_c_goes_on():
    deaf = ("sh", "-c", 'trap "" INT; exec "$@"', "sh", EDA)
    program = "def program(_): time.sleep(0.5); print(flush=True); time.sleep(1); return 0"
    with answering(program) as path, start(path, "bfc", "scan.nii", program=deaf) as client:
        client.stdout.readline()
        client.send_signal(signal.SIGINT)
        assert client.wait() == 0


def test_a_call_from_a_deleted_folder_runs_without_the_server(eda, monkeypatch, tmp_path):
    scan, gone = save(tmp_path / "scan.nii", SCAN), tmp_path / "gone"
    gone.mkdir(), monkeypatch.chdir(gone), gone.rmdir()
    monkeypatch.setenv("EDA_SERVER", str(tmp_path / "eda.sock"))
    assert eda("bfc", scan, "-o", tmp_path / "out.nii", "--dry-run").status == 0
