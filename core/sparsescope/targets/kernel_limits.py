"""The limits that a table of kernels is written in. With no slots given, one holds for all of an op's tensors."""

import math
from collections.abc import Callable

import numpy as np

from sparsescope.model import Tensor
from sparsescope.targets.kernels import RESULT, Limit, Site, Types, worst
from sparsescope.targets.rules import Fault, Harm

# Shares of a tensor's range. A kernel that is off by less than the first is right, and by more than the second wrong.
_NEGLIGIBLE, _GROSS = 0.004, 0.05


def refuses(what: str, test: Callable[[Site], object]) -> Limit:
    return lambda site: Fault(Harm.FAILS, what) if test(site) else None


def gets_wrong(what: str, test: Callable[[Site], object]) -> Limit:
    return lambda site: Fault(Harm.WRONG, what) if test(site) else None


def off_by(what: str, share: Callable[[Site], float]) -> Limit:
    """For a kernel whose error, as a share of the range, follows from the file."""

    def limit(site: Site) -> Fault | None:
        error = share(site)
        return Fault(Harm.WRONG if error > _GROSS else Harm.RISKY, what) if error > _NEGLIGIBLE else None

    return limit


def when(combination: str, *limits: Limit) -> Limit:
    """Limits that hold only for these types."""
    types = Types.parse(combination)
    return lambda site: worst(site, limits) if types.fit(site) else None


def computes_only(*combinations: str) -> Limit:
    """For a kernel that lets other types through, and misreads them."""
    right = tuple(map(Types.parse, combinations))
    return gets_wrong("", lambda site: not any(types.fit(site) for types in right))


def rank(most: int, *slots: int, least: int = 0) -> Limit:
    what = f"a rank outside {least} to {most}" if least else f"more than {most} dimensions"
    return refuses(what, lambda site: any(not least <= len(t.shape) <= most for t in site.tensors(*slots)))


def constant(name: str, *slots: int) -> Limit:
    return refuses(f"{name} computed at run time", lambda site: any(t.buffer is None for t in site.tensors(*slots)))


def activation_of(site: Site) -> str:
    return str(site.op.option("fused_activation_function", "NONE"))


def applies_only(*activations: str, harm: Harm = Harm.WRONG) -> Limit:
    def limit(site: Site) -> Fault | None:
        activation = activation_of(site)
        return None if activation in activations else Fault(harm, f"the fused activation {activation}")

    return limit


def _steps(site: Site, *slots: int) -> list[Tensor]:
    return [tensor for tensor in site.tensors(*slots) if tensor.scale_count and tensor.dtype.is_integer]


def _levels(tensor: Tensor) -> int:
    return 1 << tensor.dtype.bits


def _drift(tensor: Tensor, scale: float, zero_point: int) -> float:
    """The share of its range by which a tensor is off, if it is read at this scale and zero point."""
    own_scale, own_zero_point = tensor.step
    stretch = abs(scale - own_scale) / max(scale, own_scale) if min(scale, own_scale) > 0 else 0
    return stretch + abs(zero_point - own_zero_point) / _levels(tensor)


def needs_scales(*slots: int) -> Limit:
    return refuses("no scales", lambda site: not all(tensor.is_quantized for tensor in site.tensors(*slots)))


def needs_symmetry(*slots: int) -> Limit:
    return refuses("a zero point", lambda site: any(tensor.has_zero_point for tensor in site.tensors(*slots)))


def assumes_symmetry(*slots: int) -> Limit:
    def share(site: Site) -> float:
        return max((abs(tensor.step[1]) / _levels(tensor) for tensor in _steps(site, *slots)), default=0)

    return off_by("a zero point", share)


def needs_same_scale(*slots: int, within: float = 0) -> Limit:
    def differs(site: Site) -> bool:
        steps = [tensor.step for tensor in _steps(site, *slots)]
        return any(abs(scale - steps[0][0]) > within or zero != steps[0][1] for scale, zero in steps)

    return refuses("scales or zero points that differ", differs)


def assumes_same_scale(*slots: int) -> Limit:
    def share(site: Site) -> float:
        tensors = _steps(site, *slots)
        return max((_drift(tensor, *tensors[0].step) for tensor in tensors), default=0)

    return off_by("scales or zero points that differ", share)


def needs_result(levels: int | None, zero_point: int, within: float = 0) -> Limit:
    """The result must be at a scale of 1/`levels`, or any for None, give or take the share `within`."""

    def differs(site: Site) -> bool:
        steps = [tensor.step for tensor in _steps(site, RESULT)]
        return any(
            zero != zero_point or (levels and not math.isclose(scale * levels, 1, rel_tol=within))
            for scale, zero in steps
        )

    scale = f"scale 1/{levels} and " if levels else ""
    return refuses(f"a result that is not at {scale}zero point {zero_point}", differs)


def assumes_result(levels: int, zero_point: int) -> Limit:
    def share(site: Site) -> float:
        return max((_drift(tensor, 1 / levels, zero_point) for tensor in _steps(site, RESULT)), default=0)

    return off_by(f"a result that is not at scale 1/{levels} and zero point {zero_point}", share)


def needs_one_scale(*slots: int) -> Limit:
    return refuses("a scale per channel", lambda site: any(t.scale_count > 1 for t in site.tensors(*slots)))


def assumes_one_scale(*slots: int) -> Limit:
    """For a kernel that applies the first channel's scale and zero point to every channel."""

    def spread(tensor: Tensor) -> float:
        assert tensor.quantization is not None and tensor.quantization.scale is not None
        scales, zero_points = np.nan_to_num(tensor.quantization.scale).astype(float), tensor.quantization.zero_point
        stretch = np.ptp(scales) / scales.max() if scales.max() > 0 else 0
        shift = np.ptp(zero_points) if zero_points is not None and zero_points.size else 0
        return float(stretch + shift / _levels(tensor))

    return off_by("a scale per channel", lambda site: max(map(spread, _steps(site, *slots)), default=0))


def ignores_blocks(slot: int) -> Limit:
    return gets_wrong("a scale per block", lambda site: any(t.quantization_details for t in site.tensors(slot)))
