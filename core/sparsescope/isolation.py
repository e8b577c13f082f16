"""Child processes, for native code that can crash or hang."""

import faulthandler
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from io import BufferedReader, BufferedWriter
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from sparsescope.errors import SparsescopeError
from sparsescope.progress import checkpoint
from sparsescope.text import printable, shorten

_Result = TypeVar("_Result")
_Object = TypeVar("_Object")
_Arguments = ParamSpec("_Arguments")
_POLL_SECONDS = 0.02
# The child ends itself this long after its time limit, in case the parent is gone and native code holds the GIL.
_GRACE_SECONDS = 5
_SCRATCH_VARIABLE = "SPARSESCOPE_SCRATCH"
_CHATTER = ("INFO", "WARNING", "VERBOSE", "Traceback", "File ")


class ChildError(SparsescopeError):
    """The child raised, crashed or ran out of time."""


class _Child:
    """An interpreter that answers pickled calls until its input closes."""

    def __init__(self, *modules: str) -> None:
        paths = os.pathsep.join(filter(None, sys.path))
        try:
            self._scratch = str(Path(tempfile.gettempdir(), f"sparsescope-{os.urandom(8).hex()}"))
            self._log = tempfile.TemporaryFile()  # noqa: SIM115  (it has no name, so no kill can leave it behind)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *modules],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={**os.environ, "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1", _SCRATCH_VARIABLE: self._scratch},
            )
        except OSError as error:
            raise SparsescopeError(f"cannot start a child process: {error.strerror}") from error

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, function: Callable[..., _Result], arguments: tuple[Any, ...], seconds: float) -> _Result:
        said_before = self._log.seek(0, os.SEEK_END)
        replies: list[tuple[bool, Any]] = []
        # A pipe cannot be polled on every system, so a thread waits on it while this one minds the time.
        courier = threading.Thread(target=self._exchange, args=((function, arguments, seconds), replies), daemon=True)
        courier.start()
        deadline = time.monotonic() + seconds
        try:
            while courier.is_alive():
                checkpoint()
                if time.monotonic() > deadline:
                    raise ChildError(f"it did not finish within {seconds:.0f} s")
                courier.join(_POLL_SECONDS)
        except BaseException:
            self._process.kill()
            self._process.wait()
            raise
        if replies and replies[0][0]:
            result: _Result = replies[0][1]
            return result
        crash = "" if replies else self._crash()
        self._log.seek(said_before)
        said = _complaint(self._log.read().decode("utf-8", "replace"))
        if crash:
            raise ChildError(f"{crash}: {said}" if said else crash)
        raise ChildError(said or _complaint(replies[0][1]) or "it failed without saying why")

    def _exchange(self, request: object, replies: list[tuple[bool, Any]]) -> None:
        assert self._process.stdin is not None and self._process.stdout is not None
        with suppress(OSError, ValueError, EOFError, pickle.UnpicklingError):  # the child has gone
            pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            replies.append(pickle.load(self._process.stdout))

    def _crash(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS)
        self._process.kill()
        status = self._process.wait()
        return f"it crashed with signal {-status}" if status < 0 else f"it crashed with status {status}"

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self._process.stdin, self._process.stdout, self._log):
            with suppress(OSError):
                assert file is not None
                file.close()
        shutil.rmtree(self._scratch, ignore_errors=True)  # last, since Windows removes nothing that a process holds


class _Pool:
    """Children with nothing to do. They stay up only while someone is inside `warm_children`."""

    def __init__(self) -> None:
        self.idle: list[_Child] = []
        self.users = 0
        self.lock = threading.Lock()


_pool = _Pool()
_standing_by: list[_Child] = []


@contextmanager
def warm_children() -> Iterator[None]:
    """Inside the block, a child that has finished takes the next call, which saves starting a runtime again."""
    with _pool.lock:
        _pool.users += 1
    try:
        yield
    finally:
        with _pool.lock:
            _pool.users -= 1
            while _pool.idle and not _pool.users:
                _pool.idle.pop().close()


def stand_by(*modules: str) -> None:
    """Starts the next child now, with these modules imported. It ends when this process does."""
    _standing_by.append(_Child(*modules))


@contextmanager
def _borrowed_child() -> Iterator[_Child]:
    with _pool.lock:
        waiting = _standing_by or _pool.idle
        child = waiting.pop() if waiting else None
    child = child or _Child()
    try:
        yield child
    except BaseException:  # native code that failed may have spoiled the process
        child.close()
        raise
    with _pool.lock:
        if _pool.users and child.is_alive:
            _pool.idle.append(child)
        else:
            child.close()


def run_isolated(function: Callable[..., _Result], *arguments: Any, seconds: float) -> _Result:
    """`function(*arguments)` in a child. The function's module should be quick to import."""
    with _borrowed_child() as child:
        return child.call(function, arguments, seconds)


class Remote(Generic[_Object]):
    """An object that lives in a child. Each call may take `seconds`."""

    def __init__(self, child: _Child, seconds: float) -> None:
        self._child, self.seconds = child, seconds

    @property
    def is_alive(self) -> bool:
        """False after a crash. A call that merely raised leaves the object as it was."""
        return self._child.is_alive

    def call(
        self,
        method: Callable[Concatenate[_Object, _Arguments], _Result],
        *arguments: _Arguments.args,
        **named: _Arguments.kwargs,
    ) -> _Result:
        result: _Result = self._child.call(_call_held, (method, arguments, named), self.seconds)
        return result


@contextmanager
def remote(make: Callable[..., _Object], *arguments: Any, seconds: float) -> Iterator[Remote[_Object]]:
    """`make(*arguments)` in a child, where it stays for the length of the block."""
    with _borrowed_child() as child:
        child.call(_hold, (make, arguments), seconds)
        yield Remote(child, seconds)
        if child.is_alive:
            child.call(_hold, (object, ()), seconds)


def _complaint(output: str) -> str:
    lines = (line.strip() for line in output.splitlines())
    return shorten(printable(next((line for line in lines if line and not line.startswith(_CHATTER)), "")), 300)


# The rest runs in the child.

_held: list[Any] = []


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder for a child, which goes even if the child or its parent is killed."""
    folder = Path(os.environ[_SCRATCH_VARIABLE])
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _hold(make: Callable[..., object], arguments: tuple[Any, ...]) -> None:
    _held[:] = [make(*arguments)]


def _call_held(method: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    return method(_held[0], *arguments, **named)


def _answer(function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float) -> tuple[bool, Any]:
    faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True)
    try:
        return True, function(*arguments)
    except Exception as error:
        return False, repr(error) if isinstance(error, LookupError) or not str(error) else str(error)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _end_with_parent(requests: BufferedReader) -> None:
    """Waits for the next request. The pipe closes when the parent ends, however that happens."""
    with suppress(OSError):
        if requests.peek(1):
            return
    shutil.rmtree(os.environ[_SCRATCH_VARIABLE], ignore_errors=True)
    os._exit(0)


def _serve_one(requests: BufferedReader, replies: BufferedWriter) -> None:
    request = pickle.load(requests)
    lookout = threading.Thread(target=_end_with_parent, args=(requests,), daemon=True)
    lookout.start()
    reply = _answer(*request)
    del request  # it may hold a whole model, and the next one may be long in coming
    pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
    replies.flush()
    del reply
    lookout.join()


def _serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, loading a DLL waits for any thread that reads stdin
    os.dup2(2, 1)  # what a runtime prints must not mix with the replies
    with suppress(EOFError, OSError, KeyboardInterrupt):  # a dead pipe is EPIPE, or on Windows EINVAL
        for module in sys.argv[1:]:
            import_module(module)
        while True:
            _serve_one(requests, replies)


if __name__ == "__main__":
    _serve()
    os._exit(0)  # native runtimes can crash while shutting down
