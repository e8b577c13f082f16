"""A whole profile: what can be counted, and what running the model shows."""

from dataclasses import replace

from sparsescope.data.feed import Feed
from sparsescope.data.samples import Samples
from sparsescope.errors import SparsescopeError
from sparsescope.isolation import warm_children
from sparsescope.model import Model
from sparsescope.pipeline import Result
from sparsescope.profiling.activity import activity
from sparsescope.profiling.changes import pipeline_changes
from sparsescope.profiling.counting import Sizes, as_result, count_at, shapes_at
from sparsescope.profiling.figures import Profile, SignatureProfile
from sparsescope.profiling.timing import EntryTimes, time_entry
from sparsescope.runner.programs import engine_for
from sparsescope.runtime.bench import Bench
from sparsescope.runtime.measurement import require_timeable
from sparsescope.runtime.subjects import Subject
from sparsescope.targets import Target


@warm_children()
def profile(subject: Model | Result, samples: Samples | None = None, *, target: Target | str | None = None) -> Profile:
    """Of a model, or of a pipeline's result. What cannot be run has its counted figures and the reason."""
    result = as_result(subject, target)
    bench = Bench.for_result(result, samples)
    return replace(
        timed(result, bench),
        changes=pipeline_changes(result, bench) if result.stages else None,
        activity=activity(result.model, bench) if samples else None,
    )


@warm_children()
def timed(result: Result, bench: Bench) -> Profile:
    """The counted figures at the sizes that are run, with times in the target's runtime."""
    model, engine = result.model, engine_for(result.target)
    subject, bench = Subject(model, bool(result.target.unreadable_habits(model))), bench.for_engine(engine)
    feeds: dict[int, Feed] = {}
    sizes: dict[int, Sizes] = {}
    why_untimed = f"{engine.title} runs only the first subgraph"
    try:
        require_timeable(subject, engine)
        for feed, given in zip(bench.feeds_for(model), bench.given, strict=True):
            if given or feed.entry.subgraph not in feeds:
                sizes[feed.entry.subgraph] = Sizes.of_feed(feed, bench.samples if given else None)
                feeds[feed.entry.subgraph] = feed
    except SparsescopeError as error:
        why_untimed = str(error)
    counted, shapes = count_at(result, bench.samples, sizes), shapes_at(model, list(sizes.values()))
    times: dict[int, EntryTimes] = {}
    problems: dict[int, str] = {}
    for subgraph, feed in feeds.items():
        try:
            times[subgraph] = time_entry(subject, engine, feed, shapes)
        except SparsescopeError as error:
            problems[subgraph] = str(error)

    def with_time(signature: SignatureProfile) -> SignatureProfile:
        if found := times.get(signature.subgraph):
            return signature._replace(seconds=found.seconds, unscaled_ratio=found.unscaled_ratio, problem=found.problem)
        return signature._replace(problem=problems.get(signature.subgraph, why_untimed))

    ops = dict(counted.ops)
    for subgraph, found in times.items():
        for op in model.subgraphs[subgraph].ops:
            ops[op.id] = ops[op.id]._replace(seconds=found.ops.get(op.id), delegated=found.delegated.get(op.id))
    arena = times[0].arena_bytes if 0 in times else None
    signatures = tuple(map(with_time, counted.signatures))
    return replace(counted, signatures=signatures, ops=ops, runtime=engine.title, arena_bytes=arena)
