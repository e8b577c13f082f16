import os
import threading

import psutil
import pytest

from sparsescope.isolation import ChildError, remote, run_isolated, warm_children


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
