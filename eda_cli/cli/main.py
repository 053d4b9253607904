"""The `eda` program."""

import gc
import io
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Annotated, Any, NoReturn

import typer

from eda_cli.cli.demo import demo
from eda_cli.cli.display import say
from eda_cli.cli.evaluate import evaluate
from eda_cli.cli.info import info
from eda_cli.cli.options import Device, PlainCommand, Precision, Threads
from eda_cli.cli.restoring import command_for, parser_for
from eda_cli.cli.simulate import simulate
from eda_cli.cli.train import train
from eda_cli.errors import EdaError
from eda_cli.settings import DEFAULTS, Settings
from eda_cli.switches import quiet_libraries
from eda_cli.tasks import TASKS
from eda_cli.version import __version__

HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage"
UsageError: Any = typer.BadParameter.__base__  # Typer exports only this subclass


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"eda {__version__}")
        raise typer.Exit


def _eda(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Restore MRI bias fields, CT metal artifacts and shadows in photos.

    Research software, not a certified medical device.
    """


def serve(
    socket: Annotated[Path, typer.Option(metavar="PATH", help="The Unix socket to make, and to name in EDA_SERVER.")],
    workers: Annotated[int, typer.Option(metavar="N", min=1, help="Commands that run at once.")] = 2,
    device: Device = DEFAULTS.device,
    precision: Precision = DEFAULTS.precision,
    threads: Threads = DEFAULTS.threads,
) -> None:
    """Keep the models loaded for later commands."""
    from eda_cli.cli import server

    server.serve(socket, workers, Settings(device=device, precision=precision, threads=threads), main)


def build_app(asked: str | None = None) -> typer.Typer:
    """A command for each task in the table, and the commands that serve them all.

    Options take time to build, so where the first argument `asked` is known, only that command gets them.
    """
    app = typer.Typer(callback=_eda, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
    for name, task in TASKS.items():
        command = command_for(task) if asked in (None, name) else lambda: None
        app.command(name, cls=parser_for(task), help=task.summary, short_help=task.summary, no_args_is_help=True)(
            command
        )
    for other in (info, serve, demo, simulate, train, evaluate):
        app.command(
            other.__name__,
            cls=PlainCommand,
            help=other.__doc__,
            short_help=str(other.__doc__).partition("\n")[0],
            no_args_is_help=other is not demo,
        )(other if asked in (None, other.__name__) else lambda: None)
    return app


def main(arguments: list[str]) -> int:
    """Runs a command line, and returns its exit status."""
    try:
        _check_none_is_empty(arguments)
        if (address := os.environ.get("EDA_SERVER")) and _can_be_served(arguments):
            from eda_cli.cli.client import hand_over

            return hand_over(address, arguments)
        return int(
            build_app(next((word for word in arguments if word != "--"), None))(
                arguments, prog_name="eda", standalone_mode=False
            )
            or 0
        )
    except UsageError as error:
        _explain_usage(error)
        return 2
    except EdaError as error:
        say(f"eda: {error}")
        return 2
    except OSError as error:  # such as a name that is too long
        say(f"eda: cannot use {error.filename or 'a file'}: {error.strerror or error}; check the path")
        return 2
    except SystemExit as stop:
        return int(stop.code or 0)


def _check_none_is_empty(arguments: list[str]) -> None:
    """An unset shell variable would otherwise stand for the current folder, or for no option at all."""
    for position, argument in enumerate(arguments, 1):
        if re.fullmatch(r"(--[\w-]+=)?", argument):
            raise EdaError(f"argument {position} is empty; check the shell variable that gave it")


def _can_be_served(arguments: list[str]) -> bool:
    """A name that the shell gives to `<(...)` means nothing in another process, and a deleted folder has none."""
    try:
        Path.cwd()
    except OSError:
        return False
    is_local = any(word == "--help" or re.search(r"/(dev|proc/self)/fd/", word) for word in arguments)
    return len(arguments) > 1 and arguments[0] in TASKS and not is_local


def _explain_usage(error: Any) -> None:
    message = error.format_message()
    if message.startswith("Usage:"):  # a command without arguments shows its help
        error.show()
        return
    command = error.ctx.command_path if error.ctx else "eda COMMAND"
    say(f"eda: {' '.join(message.split()).rstrip('.')} (see `{command} --help`)")


def run(program: Callable[[list[str]], int] = main) -> NoReturn:
    """The entry point, which owns the process and so may set its switches."""
    signal.signal(signal.SIGTERM, _terminate)
    gc.set_threshold(1_000_000)  # importing torch makes many objects and no garbage
    if os.access(HUGE_PAGES, os.R_OK):  # torch's tensors then fault in far fewer pages
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()  # None after >&-
    with quiet_libraries:
        status = program(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:
        status = status or 2
    os._exit(status)  # every file is closed by now, and unloading torch takes longer than restoring a slice


def _terminate(number: int, frame: FrameType | None) -> NoReturn:
    raise SystemExit(128 + number)
