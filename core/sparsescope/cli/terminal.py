"""The command line's streams and signals: a reader that leaves early, progress, and being told to stop."""

import errno
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO

from sparsescope.progress import watched
from sparsescope.text import printable

_SECONDS_BETWEEN_REPORTS = 5


class _Forgiving(io.StringIO):
    """Once a reader such as `head` has seen enough, drops the rest, so that the command still gives its status."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows gives the second
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)


@contextmanager
def forgiving_streams() -> Iterator[None]:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with redirect_stdout(_Forgiving(sys.stdout)), redirect_stderr(_Forgiving(sys.stderr)):
        yield


@contextmanager
def reporting_progress() -> Iterator[None]:
    """Says on stderr what long work is at, every few seconds."""
    due, latest, said = time.monotonic() + _SECONDS_BETWEEN_REPORTS, "", ""

    def report(status: str) -> None:
        nonlocal due, latest, said
        latest = status or latest
        if latest != said and time.monotonic() > due:
            due, said = time.monotonic() + _SECONDS_BETWEEN_REPORTS, latest
            print(f"{printable(latest)}…", file=sys.stderr)

    with watched(report):
        yield


def stop_as_on_interrupt() -> None:
    """So that drafts and children are cleared when the process is ended or its terminal closes."""
    if threading.current_thread() is threading.main_thread():
        for name in ("SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) is signal.SIG_DFL:  # under nohup, a hangup stays ignored
                signal.signal(number, signal.default_int_handler)
