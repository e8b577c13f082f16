"""Runs models on one set of inputs, and remembers what came out."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sparsescope.data.feed import Feed, Inputs
from sparsescope.data.made_up import likely_shapes, made_up_feed
from sparsescope.data.samples import Samples
from sparsescope.data.split import fitted_count, run_order
from sparsescope.data.values import converted
from sparsescope.errors import InputError, WriteError
from sparsescope.isolation import ChildError, Remote, remote
from sparsescope.model import Model
from sparsescope.model.entries import EntryPoint, entries_of, subgraph_entry
from sparsescope.pipeline import Result
from sparsescope.progress import checkpoint, parallel_map
from sparsescope.runner.engines import Engine, Program, Session, load
from sparsescope.runner.programs import program_of, time_limit
from sparsescope.runner.work import call_for_a_while, time_loaded
from sparsescope.runtime.interfaces import counterpart
from sparsescope.runtime.subjects import Subject
from sparsescope.sparse.layout import Array
from sparsescope.text import counted, shorten

# A run takes no further samples after this long. The one that gives accuracy is worth a longer wait.
RUN_SECONDS, LABELLED_RUN_SECONDS = 10.0, 120.0
_MOST_OUTPUT_BYTES = 512 << 20
_FEWEST_SAMPLES, _FEW_SAMPLES = 2, 4
_REPORT_SECONDS = 1.0
# The calls that the time limit of a timing allows for.
TIMED_CALLS = 20
# Above this, runs go one at a time, since each child holds a copy or two of the weights.
_LARGEST_PARALLEL_BYTES = 1 << 30


class Run(NamedTuple):
    """For each entry point, the outputs of each sample that was run; or why there are none."""

    outputs: list[list[list[Array]]] | None
    entries: Sequence[EntryPoint] = ()
    error: str = ""


class Bench:
    """Inputs are chosen for `source`, and suit any model with the same entry points."""

    def __init__(
        self,
        source: Model,
        samples: Samples | None = None,
        entries: list[EntryPoint] | None = None,
        *,
        can_resize: bool = True,
        holds_out: bool = False,
    ) -> None:
        if samples and entries is None:
            samples.require_fit(source)
        self.source, self.samples, self.entries = source, samples, entries or entries_of(source)
        # `holds_out` leaves out the samples that passes fit on, so that they cannot flatter the result.
        self._can_resize, self.holds_out = can_resize, holds_out
        self.given = [samples.feed(source, entry) if samples else None for entry in self.entries]
        self._runs: WeakKeyDictionary[Model, dict[tuple[bool, Engine], Run]] = WeakKeyDictionary()
        # Runs that are to end in a timing of so many seconds, and the rounds of those that did.
        self.to_time: dict[tuple[Subject, Engine], float] = {}
        self.rounds: dict[tuple[Subject, Engine], list[float]] = {}

    @classmethod
    def for_result(cls, result: Result, samples: Samples | None, *, will_be_fitted: bool = False) -> "Bench":
        """Inputs are chosen for the source, unless the result has pinned extents that were free."""
        old, new = (
            [tensor.dynamic_shape for entry in entries_of(model) for _, tensor in entry.inputs]
            for model in (result.source, result.model)
        )
        holds_out = will_be_fitted or result.is_fitted_on(samples)
        return cls(result.source if old == new else result.model, samples, holds_out=holds_out)

    def for_engine(self, engine: Engine) -> "Bench":
        return self if engine.is_litert else self._first_subgraph

    @cached_property
    def _first_subgraph(self) -> "Bench":
        return Bench(
            self.source, self.samples, [subgraph_entry(self.source)], can_resize=False, holds_out=self.holds_out
        )

    # Inputs

    @cached_property
    def feeds(self) -> list[Feed]:
        """Raises InputError if inputs cannot be made up."""
        return [given or self._made_up(entry) for entry, given in zip(self.entries, self.given, strict=True)]

    @cached_property
    def orders(self) -> list[list[int]]:
        """For each entry point, the numbers of its samples in the order that they are run."""
        pairs = zip(self.feeds, self.given, strict=True)
        return [self._order(feed) if given else list(range(feed.count)) for feed, given in pairs]

    def _order(self, given: Feed) -> list[int]:
        order = run_order(self.source, given)
        return (self.holds_out and order[fitted_count(given) :]) or order

    @cached_property
    def is_varied(self) -> list[bool]:
        """For each entry point, whether its inputs give the outputs anything to respond to."""
        firsts = [feed.read(order[:_FEW_SAMPLES]) for feed, order in zip(self.feeds, self.orders, strict=True)]
        return [any(not all(map(np.array_equal, few[0], other)) for other in few[1:]) for few in firsts]

    def _made_up(self, entry: EntryPoint) -> Feed:
        """At the first sizes that the source runs on."""
        *likely, stored = likely_shapes(self.source, entry)
        for shapes in likely if self._can_resize else ():
            checkpoint("Trying sizes for the inputs")
            with suppress(ChildError, InputError, WriteError):
                feed = made_up_feed(self.source, entry, shapes)
                self._try_source(feed)
                return feed
        return made_up_feed(self.source, entry, stored)

    def _try_source(self, feed: Feed) -> None:
        """Runs one sample with XNNPACK. Raises ChildError or WriteError."""
        model = Subject(self.source).without_sparse_faults().for_engine(Engine.XNNPACK).model
        with remote(load, program_of(model, Engine.XNNPACK, [feed.entry]), seconds=time_limit(model)) as session:
            session.call(call_for_a_while, 0, feed.read([0]), 0)

    @cached_property
    def _accuracy_engine(self) -> Engine:
        """Accuracy needs the source's answers too, so it comes from an engine in which that runs."""
        try:
            self._try_source(next(feed for feed in self.feeds if feed.labels is not None))
        except (ChildError, WriteError):
            return Engine.BUILTIN
        return Engine.XNNPACK

    def feeds_for(self, model: Model) -> list[Feed]:
        """The same samples as this model takes them. Raises InputError."""
        feeds = []
        for feed, given in zip(self.feeds, self.given, strict=True):
            entry = counterpart(self.source, feed.entry, model)
            if entry is None:
                raise InputError(f"it has no signature {feed.entry.label}")
            # The user's values are converted afresh, so that they are not rounded twice.
            own = self.samples.feed(self.source, feed.entry, entry) if self.samples and given else None
            feeds.append(own or _converted_feed(feed, entry))
        return feeds

    @property
    def timed_entries(self) -> list[int]:
        """Those that the user's data is for, or else all."""
        return [number for number, feed in enumerate(self.given) if feed] or list(range(len(self.entries)))

    def samples_in(self, *runs: Run) -> int:
        """How many samples all of these runs reached, for the entry point with the user's data or else the first."""
        entry = next((number for number, feed in enumerate(self.given) if feed), 0)
        return min(0 if run.outputs is None else len(run.outputs[entry]) for run in runs)

    @property
    def reuses_fitted(self) -> bool:
        """A lone sample has to serve both the fit and the check."""
        return self.holds_out and any(feed and feed.count == fitted_count(feed) for feed in self.given)

    def describe_inputs(self, compared: int = 0) -> str:
        given = next((feed for feed in self.given if feed), None)
        if self.samples is None or given is None:
            labels = shorten(", ".join(entry.label for entry in self.entries))
            each = f" for each of {labels}" if len(self.entries) > 1 else ""
            return (counted(compared, "made-up input") if compared else "made-up inputs") + each
        count = len(self._order(given))
        part = f"{compared:,} of " if 0 < compared < count else ""
        fitted = " that no pass was fitted on" if count < given.count else ", which was also fitted on" * self.holds_out
        return f"{part}{counted(count, 'sample')} from {self.samples.label}{fitted}"

    # Running

    def program(self, subject: Subject, engine: Engine, feeds: Sequence[Feed]) -> Program:
        subject = subject.for_engine(engine)
        return program_of(subject.model, engine, [feed.entry for feed in feeds], subject.image)

    def run(self, subject: Subject, engine: Engine) -> Run:
        return self.run_all([(subject, engine)])[0]

    def run_all(self, wanted: list[tuple[Subject, Engine]]) -> list[Run]:
        """Each subject in each engine, several at a time."""
        missing = [(s, e) for s, e in dict.fromkeys(wanted) if (s.is_rewritten, e) not in self._runs.get(s.model, {})]
        try:
            _ = self.orders
            is_small = fit_together(subject for subject, _ in missing)
        except (InputError, WriteError) as error:
            return [Run(None, error=str(error))] * len(wanted)
        runs = parallel_map(lambda job: self.run_afresh(*job), missing, is_slow=is_small)
        for (subject, engine), run in zip(missing, runs, strict=True):
            self._runs.setdefault(subject.model, {})[subject.is_rewritten, engine] = run
        return [self._runs[subject.model][subject.is_rewritten, engine] for subject, engine in wanted]

    def run_afresh(self, subject: Subject, engine: Engine) -> Run:
        """Calls follow each other on one instance, so that state shows."""
        checkpoint(f"Running in {engine.title}")
        try:
            feeds = self.feeds_for(subject.model)
            with remote(load, self.program(subject, engine, feeds), seconds=time_limit(subject.model)) as session:
                outputs = [list(self._outputs(session, engine, route, feed)) for route, feed in enumerate(feeds)]
                if seconds := self.to_time.pop((subject, engine), 0):
                    inputs = {route: feeds[route].read([0])[0] for route in self.timed_entries}
                    session.seconds = time_limit(self.source, TIMED_CALLS)
                    with suppress(ChildError):  # the outputs stand, and a timing of its own will say what failed
                        self.rounds[subject, engine] = session.call(time_loaded, inputs, seconds)
        except (ChildError, WriteError) as error:
            return Run(None, error=str(error))
        return Run(outputs, [feed.entry for feed in feeds])

    def _outputs(self, session: Remote[Session], engine: Engine, route: int, feed: Feed) -> Iterator[list[Array]]:
        start = time.monotonic()
        deadline = start + RUN_SECONDS / len(self.entries)
        may_give_accuracy = feed.labels is not None and engine.is_litert
        done = held = 0
        for batch in feed.batches(self.orders[route]):
            while batch:
                # Asking loads the source once more, so it waits until the answer matters.
                if may_give_accuracy and time.monotonic() >= deadline and engine is self._accuracy_engine:
                    deadline = start + LABELLED_RUN_SECONDS
                if done >= _FEWEST_SAMPLES and (time.monotonic() > deadline or held > _MOST_OUTPUT_BYTES):
                    return
                checkpoint(f"Running in {engine.title}: sample {done + 1:,} of {len(self.orders[route]):,}")
                room = max(1, (_MOST_OUTPUT_BYTES - held) * done // max(1, held))
                seconds = min(_REPORT_SECONDS, deadline - time.monotonic())
                outputs = session.call(call_for_a_while, route, batch[:room], seconds)
                yield from outputs
                batch, done = batch[len(outputs) :], done + len(outputs)
                held += sum(array.nbytes for sample in outputs for array in sample)


def fit_together(subjects: Iterable[Subject]) -> bool:
    """Whether these models are small enough to be loaded at the same time."""
    return all(subject.image.size < _LARGEST_PARALLEL_BYTES for subject in subjects)


def _converted_feed(feed: Feed, entry: EntryPoint) -> Feed:
    pairs = [(old, new) for (_, old), (_, new) in zip(feed.entry.inputs, entry.inputs, strict=True)]

    def read(numbers: Sequence[int]) -> list[Inputs]:
        return [[converted(x, *pair) for x, pair in zip(sample, pairs, strict=True)] for sample in feed.read(numbers)]

    return Feed(entry, feed.count, read, feed.labels, feed.class_names)
