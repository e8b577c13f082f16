"""The benchmarks' way of measuring, on meters that take no time."""

from benchmarks import timing
from benchmarks.timing import Usage, in_turns, ratio


def test_sides_take_turns_on_equally_warm_memory_and_no_outlier_is_the_figure(monkeypatch):
    events = []

    def meter(name, megabytes, *seconds):
        remaining = iter(seconds)
        return lambda: events.append(name) or Usage(next(remaining), megabytes)

    monkeypatch.setattr(timing, "_warm_memory", events.append)
    ours, theirs = in_turns(meter("a", 10, 99, 1, 0.2, 2), meter("b", 40, 99, 4, 3, 8))
    assert events == ["a", "b", 40, "a", 40, "b", 40, "b", 40, "a", 40, "a", 40, "b"]
    assert str(ours) == "1.00 s (0.20–2.00), 10 MB"
    assert ratio(ours, theirs) == "4.0x as fast (1.5–40.0), 25% of the memory"


def test_a_peer_that_is_absent_has_no_ratio():
    ours, theirs = in_turns(lambda: Usage(1), lambda: "not installed")
    assert (ours.seconds, theirs, ratio(ours, theirs)) == (1, "not installed", "")
