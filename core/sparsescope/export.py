"""Writes a result to disk, checked first and all at once."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sparsescope.errors import SparsescopeError, WriteError
from sparsescope.firmware import c_files, is_c_file, require_nothing_lost
from sparsescope.formats import format_for, packaged, read, write_image
from sparsescope.formats.files import PathLike, bundle_to_write, replacing_together, require_writable
from sparsescope.isolation import warm_children
from sparsescope.model import Model
from sparsescope.model.releases import listed
from sparsescope.passes import Backport, Pass
from sparsescope.pipeline import Result, run_pipeline
from sparsescope.progress import checkpoint
from sparsescope.targets import LITERT_CPU, MICRO, TARGETS, Target

if TYPE_CHECKING:
    from sparsescope.data.samples import Samples
    from sparsescope.runtime.bench import Bench
    from sparsescope.runtime.checks import Verification
    from sparsescope.runtime.measurement import Cost


class CheckFailedError(SparsescopeError):
    """The result did not pass its check, and nothing was written."""

    def __init__(self, verification: "Verification") -> None:
        super().__init__(f"nothing was written. {verification.failures[0]}")
        self.verification = verification


class Export(NamedTuple):
    path: Path
    size: int
    result: Result
    verification: "Verification | None" = None
    cost: "Cost | None" = None
    # The header that was written beside a C source file.
    header: Path | None = None


def implied_target(path: PathLike) -> Target | None:
    """The target that an output's name stands for, where none is chosen."""
    return MICRO if is_c_file(Path(path)) else None


def require_exportable(source: Model, path: PathLike) -> None:
    """Raises the WriteError that `export` would for any result of `source`, so that no long work goes before it."""
    require_writable(path)
    if is_c_file(Path(path)):
        require_nothing_lost(source, Path(path))
    else:
        bundle_to_write(source, path)


def export(
    result: Result,
    path: PathLike,
    *,
    verify: bool = True,
    samples: "Samples | None" = None,
    measure: bool = False,
    bench: "Bench | None" = None,
) -> Export:
    """The very bytes that were checked take the place of `path`, which may be the source.

    That is the last step, after the check and any measuring, so that an interrupt leaves the earlier file.
    """
    if format_for(path) != result.format:
        raise WriteError(f"the result is a .{result.format} model, but the name is {Path(path).name}")
    result.require_sound()
    path = Path(path)
    files = c_files(result, path) if is_c_file(path) else {path: packaged(result.image(), result.source, path)}
    done = Export(path, files[path].size, result, header=next((other for other in files if other != path), None))
    with replacing_together(list(files)) as drafts:
        if verify:
            done = _checked(done, samples, measure, bench)
        checkpoint(f"Writing {path.name}")
        for image, draft in zip(files.values(), drafts, strict=True):
            write_image(image, draft)
    return done


def _checked(done: Export, samples: "Samples | None", with_cost: bool, bench: "Bench | None") -> Export:
    # These are slow to import, and often unneeded.
    from sparsescope.runtime.bench import Bench
    from sparsescope.runtime.measurement import expect_measuring, measure
    from sparsescope.runtime.verification import verify

    bench = bench or Bench.for_result(done.result, samples)
    if with_cost:
        expect_measuring(done.result, bench)
    with warm_children():
        verification = verify(done.result, bench=bench)
        if verification.failures:
            raise CheckFailedError(verification)
        return done._replace(verification=verification, cost=measure(done.result, bench=bench) if with_cost else None)


def optimize(
    source: Model | PathLike,
    path: PathLike,
    passes: Iterable[Pass | str] = (),
    *,
    target: Target | str | None = None,
    verify: bool = True,
    samples: "Samples | None" = None,
) -> Export:
    """Read a model, run passes on it, and export it in the format that the suffix of `path` names."""
    model = source if isinstance(source, Model) else read(source)
    require_exportable(model, path)
    result = run_pipeline(model, passes, target or implied_target(path), format_for(path), samples=samples)
    return export(result, path, verify=verify, samples=samples)


def lost_target_lines(result: Result, *, of_all: bool = False) -> list[str]:
    """A sentence for each target that ran the source and will not run the result, and for a failed backport.

    LiteRT may be the target only by default, so then any other may matter. Whoever chose another runtime hears only
    of that, and of LiteRT on CPUs, in which they would try the file.
    """
    from sparsescope.findings import lost_targets

    targets = TARGETS.values() if of_all or result.target.loosest is LITERT_CPU else (LITERT_CPU, result.target)
    return [
        f"Target {target.name} ran the source, but will not run the result rightly: {finding.message}"
        for target, finding in lost_targets(result.source, result.model, targets)
    ] + [
        f"TensorFlow Lite {stage.step.version} will not run the result rightly, because of {listed(needs)}"
        for stage in result.stages
        if isinstance(stage.step, Backport) and (needs := stage.step.unmet(result.model))
    ]
