"""The workers behind `eda serve`. Each keeps the models loaded, and runs one client's ordinary command at a time.

Each is a process, since a command's folder, streams and signals belong to a process. So a crash costs one call.
"""

import gc
import json
import multiprocessing
import os
import shlex
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, MutableSequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import BinaryIO

from eda_cli.cli.client import SERVER_VARIABLE
from eda_cli.cli.display import say
from eda_cli.errors import EdaError
from eda_cli.settings import Settings
from eda_cli.switches import quiet_libraries
from eda_cli.tasks import TASKS
from eda_cli.version import __version__

Program = Callable[[list[str]], int]
WAITING_CLIENTS = 1024


def serve(path: Path, count: int, settings: Settings, program: Program) -> None:
    """Keep `count` workers listening at `path`, until a signal ends this process."""
    context, workers = multiprocessing.get_context("spawn"), list[BaseProcess]()
    busy = context.RawArray("b", count)

    def start(number: int) -> Connection:
        said, saying = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(listener, busy, number, settings, program, saying))
        workers[number : number + 1] = [worker]
        worker.start()
        return said

    with _listening(path) as listener:
        try:
            for said in [start(number) for number in range(count)]:
                _wait_until_warm(said)
            say(f"ready: export {SERVER_VARIABLE}={shlex.quote(str(path.absolute()))}")
            while ended := wait([worker.sentinel for worker in workers]):
                for number in [number for number, worker in enumerate(workers) if worker.sentinel in ended]:
                    workers[number].join()
                    busy[number] = 0
                    _wait_until_warm(start(number))
        finally:
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.join()


@contextmanager
def _listening(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        if path.is_socket():
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(path)) == 0:
                    raise EdaError(f"a server listens at {path} already; use that one, or choose another socket")
            path.unlink()  # what a killed server left
        umask = os.umask(0o177)
        try:
            listener.bind(str(path))
        except OSError as error:
            cause = "something else has that name" if os.path.lexists(path) else error.strerror or error
            raise EdaError(f"cannot listen at {path}: {cause}; choose another socket") from error
        finally:
            os.umask(umask)
        try:
            listener.listen(WAITING_CLIENTS)
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _wait_until_warm(said: Connection) -> None:
    try:
        problem = said.recv()
    except EOFError:
        problem = "a worker ended while it loaded the models; lower --workers, or use a larger machine"
    if problem:
        raise EdaError(problem)


def _work(
    listener: socket.socket,
    busy: MutableSequence[int],
    number: int,
    settings: Settings,
    program: Program,
    saying: Connection,
) -> None:
    """A worker's life. It ends with an interrupted command, whose threads and files are then no one's concern."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda stop, _: sys.exit(128 + stop))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt), quiet_libraries:
        import torch

        threads = settings.threads or torch.get_num_threads()
        try:
            for task in TASKS.values():
                with task.running(settings):
                    pass
        except EdaError as error:
            saying.send(str(error))
            return
        gc.freeze()
        saying.send("")
        while True:
            with listener.accept()[0] as client, suppress(OSError, ValueError):  # a client that has left
                busy[number] = 1
                torch.set_num_threads(max(threads // sum(busy), 1))
                _answer(client, program)
            busy[number] = 0


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _answer(client: socket.socket, program: Program) -> None:
    """Run one client's command. If a signal stops it, this process ends too."""
    client.sendall(f"{__version__}\n".encode())
    streams = socket.recv_fds(client, 1, 3)[1]
    finished, stopped = threading.Event(), threading.Event()

    def listen_for_stops(requests: BinaryIO) -> None:
        while True:
            stop = b""
            with suppress(OSError):
                stop = requests.read(1)
            if finished.is_set():
                return
            stopped.set()
            signal.pthread_kill(threading.main_thread().ident or 0, stop[0] if stop else signal.SIGTERM)
            if not stop:  # the client was killed
                return

    with client.makefile("rb") as requests, _as_client(streams, requests) as arguments:
        listening = threading.Thread(target=listen_for_stops, args=(requests,))
        listening.start()
        try:
            status = program(arguments)
        except Exception:  # as Python would tell it without a server
            traceback.print_exc()
            status = 1
        finally:
            finished.set()
            with suppress(OSError):
                client.shutdown(socket.SHUT_RD)
            listening.join()
        if stopped.is_set() or status >= 128:
            _tell(client, status)
            os._exit(status)  # at once: a thread that still writes must not go on in another folder
    _tell(client, status)


def _tell(client: socket.socket, status: int) -> None:
    with suppress(OSError):
        client.sendall(f"{status}\n".encode())


@contextmanager
def _as_client(streams: list[int], requests: BinaryIO) -> Iterator[list[str]]:
    """With its streams, folder, umask and environment. A pipe that it writes to must not stay open here."""
    own, texts = [os.dup(number) for number in range(3)], []
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        call = json.loads(requests.readline())
        os.chdir(call["folder"])
        os.umask(call["umask"])
        os.environ.clear()
        os.environ.update({name: value for name, value in call["environment"].items() if name != SERVER_VARIABLE})
        sys.stdout, sys.stderr = texts = [
            os.fdopen(number, "w", 1, encoding, errors, closefd=False)
            for number, (encoding, errors) in enumerate(call["codecs"], 1)
        ]
        yield call["arguments"]
    finally:
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        for text in texts:
            with suppress(OSError):
                text.close()  # or what a closed pipe did not take would go to the next client
        os.chdir("/")
        for number, stream in enumerate(own):
            os.dup2(stream, number)
        for stream in (*own, *streams):
            os.close(stream)
