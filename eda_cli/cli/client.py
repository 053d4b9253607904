"""Handing a command to `eda serve`. The server works on this process's own streams, so nothing needs relaying."""

import json
import os
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from eda_cli.errors import EdaError
from eda_cli.version import __version__

SERVER_VARIABLE = "EDA_SERVER"
STOPS = (signal.SIGINT, signal.SIGTERM)


def hand_over(address: str, arguments: list[str]) -> int:
    """Run a command line on the server at `address`, and return its exit status."""
    remedy = f"start `eda serve --socket {address}`, or unset {SERVER_VARIABLE}"
    with socket.socket(socket.AF_UNIX) as server, server.makefile("rb") as replies:
        try:
            if Path(address).stat().st_uid != os.geteuid():
                raise EdaError(f"{address} belongs to another user; start a server of your own")
            server.connect(address)
            version = _reply(replies.readline())  # which comes when a worker is free
            if version != __version__:
                raise EdaError(f"the server at {address} is eda {version}, and this is {__version__}; restart it")
            _send_call(server, arguments)
            with ExitStack() as handlers:
                for number in STOPS:
                    if signal.getsignal(number) == signal.SIG_IGN:  # as a script's shell asks of `eda ... &`
                        continue
                    before = signal.signal(number, lambda stop, _: _pass_on(server, stop))
                    handlers.callback(signal.signal, number, before)
                return int(_reply(replies.readline()))
        except (EOFError, ConnectionResetError, BrokenPipeError) as error:
            raise EdaError(f"the server at {address} ended before it had finished; run this again") from error
        except OSError as error:
            raise EdaError(f"no server answers at {address} ({error.strerror or error}); {remedy}") from error
        except KeyboardInterrupt:
            return 128 + signal.SIGINT


def _reply(line: bytes) -> str:
    if not line.endswith(b"\n"):
        raise EOFError
    return line.decode(errors="replace").strip()


def _send_call(server: socket.socket, arguments: list[str]) -> None:
    """All that makes a command's meaning: its streams, arguments, folder, mask for new files and environment."""
    umask = os.umask(0o077)
    os.umask(umask)
    streams = [sys.__stdin__, sys.__stdout__, sys.__stderr__]  # None if the shell closed it
    with Path(os.devnull).open("r+") as nothing:
        socket.send_fds(server, [b"\0"], [(stream or nothing).fileno() for stream in streams])
        codecs = [((stream or nothing).encoding, (stream or nothing).errors) for stream in streams[1:]]
    call = {
        "arguments": arguments,
        "folder": str(Path.cwd()),
        "umask": umask,
        "environment": dict(os.environ),
        "codecs": codecs,
    }
    server.sendall(json.dumps(call).encode() + b"\n")


def _pass_on(server: socket.socket, stop: int) -> None:
    with suppress(OSError):
        server.send(bytes([stop]))
