"""The command line. Exit status: 0 done, 1 a check failed, 2 bad input or usage."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from importlib import import_module

from sparsescope.cli import terminal
from sparsescope.cli.arguments import parse_arguments
from sparsescope.errors import SparsescopeError

DONE, CHECK_FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def complain(message: object) -> None:
    print(f"sparsescope: {message}", file=sys.stderr)


def main(words: Sequence[str] | None = None, open_window: Callable[[Namespace], int] | None = None) -> int:
    warnings.simplefilter("ignore", RuntimeWarning)  # numpy's remarks on a model's NaNs help no one
    with terminal.forgiving_streams():
        return _run(sys.argv[1:] if words is None else words, open_window)


def _run(words: Sequence[str], open_window: Callable[[Namespace], int] | None) -> int:
    try:
        arguments = parse_arguments(words)
        if arguments.command:
            terminal.stop_as_on_interrupt()
            with terminal.reporting_progress():
                status: int = import_module(f"sparsescope.cli.{arguments.command}").run(arguments)
            return status
        if open_window is None:
            raise SparsescopeError("name a command, or run `sparsescope` itself to open the window")
        return open_window(arguments)
    except SparsescopeError as error:
        complain(error)
    except MemoryError:
        complain("there is not enough memory for this model")
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        complain(f"unexpected {type(error).__name__}: {error}. Set PYTHONDEVMODE=1 to see where")
    return BAD_INPUT
