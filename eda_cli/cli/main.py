"""The `eda` program."""

import gc
import io
import os
import signal
import sys
from types import FrameType
from typing import Annotated, Any, NoReturn

import typer

from eda_cli.cli.bfc import bfc
from eda_cli.cli.demo import demo
from eda_cli.cli.evaluate import evaluate
from eda_cli.cli.info import info
from eda_cli.cli.mar import mar
from eda_cli.cli.shadow import shadow
from eda_cli.cli.simulate import simulate
from eda_cli.cli.text import say
from eda_cli.cli.train import train
from eda_cli.errors import EdaError
from eda_cli.version import __version__

HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage"
UsageError: Any = typer.BadParameter.__base__  # Typer exports only this subclass

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (bfc, mar, shadow, info, demo, simulate, train, evaluate):
    app.command(no_args_is_help=command is not demo)(command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"eda {__version__}")
        raise typer.Exit


@app.callback()
def _eda(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Restore MRI bias fields, CT metal artifacts and shadows in photos.

    Research software, not a certified medical device.
    """


def main(arguments: list[str]) -> int:
    """Runs a command line, and returns its exit status."""
    try:
        return int(app(arguments, prog_name="eda", standalone_mode=False) or 0)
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


def _explain_usage(error: Any) -> None:
    message = error.format_message()
    if message.startswith("Usage:"):  # a command without arguments shows its help
        error.show()
        return
    command = error.ctx.command_path if error.ctx else "eda COMMAND"
    say(f"eda: {' '.join(message.split()).rstrip('.')} (see `{command} --help`)")


def run() -> NoReturn:
    signal.signal(signal.SIGTERM, _terminate)
    gc.set_threshold(1_000_000)  # importing torch makes many objects and no garbage
    if os.access(HUGE_PAGES, os.R_OK):  # torch's tensors then fault in far fewer pages
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()  # None after >&-
    status = main(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:
        status = status or 2
    os._exit(status)  # every file is closed by now, and unloading torch takes longer than restoring a slice


def _terminate(number: int, frame: FrameType | None) -> NoReturn:
    raise SystemExit(128 + number)
