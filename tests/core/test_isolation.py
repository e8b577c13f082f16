import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

from sparsescope.isolation import ChildError, remote, run_isolated, warm_children
from sparsescope.progress import Cancelled, watched
from tests.core.fitting import teachers
from tests.support import saved


@pytest.fixture
def shared_children():
    """These tests start with no child standing by."""


def test_a_child_that_raises_crashes_or_hangs_is_an_error():
    with pytest.raises(ChildError, match="invalid literal"):
        run_isolated(int, "x", seconds=30)
    with pytest.raises(ChildError, match="crashed"):
        run_isolated(os.abort, seconds=30)
    with pytest.raises(ChildError, match="did not finish"), remote(threading.Event, seconds=30) as never:
        never.seconds = 0.1
        never.call(threading.Event.wait)


def test_a_child_stays_up_only_while_it_is_wanted():
    with warm_children():
        first, second = (run_isolated(os.getpid, seconds=30) for _ in range(2))
        assert first == second
    assert not psutil.pid_exists(first)


def test_an_object_keeps_its_state_between_calls_and_printing_does_no_harm():
    with remote(list, seconds=30) as held:
        held.call(list.append, 7)
        held.call(print)
        assert held.call(list.copy) == [7]


BUSY = """
import threading
from sparsescope.isolation import scratch_folder
with scratch_folder() as folder:
    (folder / "model").touch()
    threading.Event().wait()
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def start_python(scratch, *words):
    return psutil.Popen(
        [sys.executable, *map(str, words)],
        env={**os.environ, "TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        text=True,
    )


def test_a_busy_child_and_its_files_go_when_the_parent_is_killed(tmp_path):
    script = f"from sparsescope.isolation import run_isolated; run_isolated(exec, {BUSY!r}, seconds=120)"
    with start_python(tmp_path, "-c", script) as parent:
        eventually(lambda: any(tmp_path.glob("*/model")))
        children = parent.children(recursive=True)
        parent.kill()
    eventually(lambda: not any(map(is_running, children)))
    assert children and not any(tmp_path.iterdir())


def test_cancelling_removes_the_files_of_a_busy_child(tmp_path, monkeypatch):
    def cancel_once_busy(_):
        if any(tmp_path.glob("*/model")):
            raise Cancelled

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(Cancelled), watched(cancel_once_busy):
        run_isolated(exec, BUSY, seconds=60)
    assert not any(tmp_path.iterdir())


PAUSED_SEARCH = """
import signal, sys, time
from sparsescope import cli, progress
signal.signal(signal.SIGINT, signal.default_int_handler)
def pause(status):
    if status.startswith("Fitting layer 2"):
        print("paused", flush=True)
        time.sleep(120)
cli.terminal.reporting_progress = lambda: progress.watched(pause)
sys.exit(cli.main())
"""


@pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_search_that_is_stopped_leaves_no_process_or_file(tmp_path, stop):
    model, data = teachers.classifier(), tmp_path / "data.npy"
    np.save(data, teachers.data_for(model))
    words = ["optimize", saved(model, tmp_path / "m.tflite"), "-o", tmp_path / "out.tflite", "--inputs", data]
    before = set(tmp_path.iterdir())
    with start_python(tmp_path, "-c", PAUSED_SEARCH, *words, "--auto", "size", "--max-drop", "1") as search:
        assert "paused\n" in search.stdout
        children = search.children(recursive=True)
        search.send_signal(stop)
        assert search.wait() == 130
    assert children and not any(map(is_running, children))
    assert set(tmp_path.iterdir()) == before
