"""Prints docs/commands.md from the command line's own definitions."""

import sys

import typer

from eda_cli.cli.main import build_app
from eda_cli.tasks import TASKS

HEAD = """# Commands and options

`eda COMMAND --help` prints the same. [`eda-n4`](bfc.md#in-place-of-n4) takes the options of N4.
"""


def rows(command):
    for parameter in command.params:
        is_argument = parameter.param_type_name == "argument"
        name = parameter.name.upper() if is_argument else f"{', '.join(parameter.opts)} {parameter.metavar or ''}"
        meaning = " ".join((parameter.help or "").split())
        has_default = parameter.default not in (None, False) and not parameter.required
        meaning += f" [default: {parameter.default}]" if has_default else ""
        yield "| " + " | ".join(cell.strip().replace("|", r"\|") for cell in (f"`{name.strip()}`", meaning)) + " |"


def section(title, text, lines):
    return "\n".join([f"## {title}", "", text, "", "| argument or option | meaning |", "|---|---|", *lines, ""])


def page():
    commands = typer.main.get_command(build_app()).commands
    first, *others = (list(rows(commands[name])) for name in TASKS)
    shared = [row for row in first if all(row in each for each in others)]
    names = ", ".join(f"`{name}`" for name in TASKS)
    sections = [section("Restoring commands", f"These are common to {names}.", shared)]
    for name, command in commands.items():
        own = [row for row in rows(command) if name not in TASKS or row not in shared]
        sections.append(section(f"`eda {name}`", " ".join(command.help.split()), own))
    return "\n".join([HEAD, *sections])


if __name__ == "__main__":
    sys.stdout.write(page())
