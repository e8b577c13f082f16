"""Runs slow work off the GUI thread. Newer work on a channel cancels the older, whose result is dropped."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Qt, Signal

from sparsescope.errors import SparsescopeError
from sparsescope.progress import Cancelled, checkpoint, watched

_Result = TypeVar("_Result")
_BREAK_SECONDS, _SECONDS_BETWEEN_BREAKS, _LONGEST_PAUSE = 0.0001, 0.004, 0.2


@dataclass(eq=False)
class _Task:
    channel: str
    work: Callable[[], Any]
    done: Callable[[Any], object]
    failed: Callable[[Exception], object] | None
    # Shown with a Cancel button. Work without one is too slight to mention.
    status: str
    # Work that got as far as replacing a file has happened, and is reported even if it was then cancelled.
    cannot_be_undone: bool
    # The user is waiting to see its result, so work in the background holds back.
    is_urgent: bool
    # Channels whose work goes first. With many threads at once, the window would queue for the GIL behind them all.
    after: tuple[str, ...]
    # Background work that an urgent result set off. It starts once that result is drawn.
    gives_way: bool
    cancel: threading.Event = field(default_factory=threading.Event)
    thread: threading.Thread | None = None
    result: Any = None
    error: Exception | None = None
    is_complete: bool = False


class Tasks(QObject):
    changed = Signal()
    failed = Signal(Exception)
    cancelled = Signal(str)
    _ended = Signal(str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._running: dict[str, _Task] = {}
        self._waiting: dict[str, _Task] = {}
        self._discarded: list[object] = []
        self._is_shut_down = False
        self._finishing: list[_Task] = []
        self._may_run = threading.Event()
        self._may_run.set()
        self._ended.connect(self._finish, Qt.ConnectionType.QueuedConnection)

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    @property
    def has_urgent_work(self) -> bool:
        """A task counts until its result is shown, since that may start the next."""
        return any(task.is_urgent for task in (*self._running.values(), *self._waiting.values(), *self._finishing))

    def is_running(self, *channels: str) -> bool:
        """Work counts until its result is shown."""
        return any(task.channel in channels for task in (*self._running.values(), *self._finishing))

    def is_awaited(self, channel: str) -> bool:
        """Whether a result is still to come on this channel."""
        return channel in self._waiting or (channel in self._running and not self._running[channel].cancel.is_set())

    @property
    def status(self) -> str:
        tasks = (*self._waiting.values(), *reversed(self._running.values()))
        return next((task.status for task in tasks if task.status and not task.cancel.is_set()), "")

    def start(
        self,
        channel: str,
        work: Callable[[], _Result],
        done: Callable[[_Result], object],
        *,
        failed: Callable[[Exception], object] | None = None,
        status: str = "",
        cannot_be_undone: bool = False,
        is_urgent: bool = False,
        after: tuple[str, ...] = (),
    ) -> None:
        """`done` or `failed` is called on the GUI thread, unless the work is cancelled first."""
        if self._is_shut_down:
            return
        self.cancel(channel)
        gives_way = not is_urgent and any(task.is_urgent for task in self._finishing)
        task = _Task(channel, work, done, failed, status, cannot_be_undone, is_urgent, after, gives_way)
        self._waiting[channel] = task
        self._advance()
        self.changed.emit()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Painting crosses between Qt and Python thousands of times, and would queue for the GIL at each."""
        interval = sys.getswitchinterval()
        self._may_run.clear()
        sys.setswitchinterval(1e-6)
        try:
            yield
        finally:
            sys.setswitchinterval(interval)
            self._may_run.set()

    def discard(self, *things: object) -> None:
        """Lets go of these on a worker, since freeing a large model takes longer than a frame."""
        self._discarded += things
        self.start("discard", self._free_discarded, lambda _: None)

    def _free_discarded(self) -> None:
        while self._discarded:
            checkpoint()
            self._discarded.pop()

    def cancel(self, *channels: str) -> None:
        for channel in channels:
            self._waiting.pop(channel, None)
            if channel in self._running:
                self._running[channel].cancel.set()

    def cancel_announced(self) -> None:
        """Cancels what the status bar can show, which is what the user means by Cancel."""
        tasks = [*self._waiting.values(), *self._running.values()]
        channels = {task.channel for task in tasks if task.status and not task.cancel.is_set()}
        self.cancel(*channels)
        for channel in channels:
            self.cancelled.emit(channel)
        self.changed.emit()

    def shut_down(self) -> None:
        self._is_shut_down = True
        self.cancel(*self._running, *self._waiting)
        for task in self._running.values():
            if task.thread:
                task.thread.join()
        self._running.clear()

    def _advance(self) -> None:
        """One thread per channel, so that dragging a slider cannot pile up work."""
        for channel, task in list(self._waiting.items()):
            is_held = task.gives_way and self.has_urgent_work
            if is_held or any(busy in self._running for busy in (channel, *task.after)):
                continue
            self._running[channel] = self._waiting.pop(channel)
            task.thread = threading.Thread(target=self._work, args=(task,), name=f"sparsescope {channel}", daemon=True)
            task.thread.start()

    def _work(self, task: _Task) -> None:
        next_break = 0.0

        def watch(status: str) -> None:
            nonlocal next_break
            if time.monotonic() > next_break or not self._may_run.is_set():
                # Thousands of small numpy calls retake the GIL so fast that only a real sleep lets others in.
                time.sleep(_BREAK_SECONDS)
                self._may_run.wait(_LONGEST_PAUSE)
                next_break = time.monotonic() + _SECONDS_BETWEEN_BREAKS
            if task.cancel.is_set():
                raise Cancelled
            if status and task.status:
                task.status = status

        try:
            with watched(watch):
                task.result = task.work()
            task.is_complete = True
        except Cancelled:
            pass
        except MemoryError:
            task.error = SparsescopeError("there is not enough memory for this")
        except Exception as error:
            if not isinstance(error, SparsescopeError):
                traceback.print_exc()
            error.__cause__ = error.__context__ = None
            task.error = error.with_traceback(None)  # its frames would keep the model alive
        self._ended.emit(task.channel)

    def _finish(self, channel: str) -> None:
        task = self._running.pop(channel, None)
        if task is None or task.thread is None:
            return
        task.thread.join()
        self._finishing.append(task)
        try:
            self._advance()
            self._report(task)
        finally:
            self._finishing.remove(task)
            self._advance()
        self.changed.emit()

    def _report(self, task: _Task) -> None:
        if task.is_complete and (not task.cancel.is_set() or task.cannot_be_undone):
            with self.paused():
                task.done(task.result)
        elif task.error and not task.cancel.is_set():
            (task.failed or self.failed.emit)(task.error)
