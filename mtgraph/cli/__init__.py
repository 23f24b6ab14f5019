"""The ``mtgraph`` command. Results go to standard output, and all else to standard error."""

import atexit
import gc
import io
import sys
import warnings
from functools import cache, partial

import click

from mtgraph.cli.commands import commands
from mtgraph.errors import OptionError


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and return its status. An error is one line."""
    atexit.register(gc.freeze)  # collecting the libraries' objects would only delay the exit
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # whatever the locale
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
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
        except OptionError as error:
            _report("error", error.for_command_line())
            return 1
        except (ValueError, OSError, MemoryError) as error:
            _report("error", error)
            return 1
        except click.Abort:
            _report("error", "interrupted")
            return 130
        except Exception as error:  # input can trip a library in ways that nobody foresaw
            _report("error", f"{type(error).__name__}: {error}")
            return 1


def _report(level: str, message: object) -> None:
    print(f"{level}:", *str(message).splitlines(), file=sys.stderr)
