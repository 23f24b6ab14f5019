"""The ``mtgraph`` command. Results go to standard output, and all else to standard error."""

import re
import sys
import warnings
from functools import cache, partial
from typing import Any

import click

from mtgraph.cli.commands import commands

_KEYWORD = re.compile(r"\b(family|targets|id_column|tags|paths|text|sep|decimal|sheet|encoding)=")


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and return its status. An error is one line."""
    with warnings.catch_warnings():
        warn_once = cache(partial(_report, "warning"))
        warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
        try:
            return commands.main(arguments, "mtgraph", standalone_mode=False) or 0
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return error.exit_code
        except click.ClickException as error:
            _report("error", error.format_message())
            return error.exit_code
        except (ValueError, OSError, MemoryError) as error:
            _report("error", error)
            return 1
        except click.Abort:
            _report("error", "interrupted")
            return 130


def _report(level: str, message: Any) -> None:
    """Say it on one line, with Python's keywords as the options that stand for them."""
    text = _KEYWORD.sub(lambda found: f"--{found[1].replace('_', '-')} ", str(message))
    text = text.replace("header=True", "--header").replace("header=False", "--no-header")
    text = re.sub(r" ([.,])", r"\1", " ".join(text.split()))
    print(f"{level}: {text}", file=sys.stderr)
