"""How an op that computes in int8 ties the scale of its results to that of its inputs."""

from typing import NamedTuple

# A scale and a zero point.
Step = tuple[float, int]


class Scaling(NamedTuple):
    # Whether its inputs and results all have one scale and zero point.
    is_shared: bool = False
    # Whether it only cuts values off, so that an input that nothing else reads needs no more range than the result.
    clamps: bool = False
    # The only one that its kernels write.
    result: Step | None = None


FREE = Scaling()
SAME = Scaling(is_shared=True)
CLAMPED = Scaling(is_shared=True, clamps=True)


def fixed(steps_per_unit: int, zero_point: int) -> Scaling:
    return Scaling(result=(1 / steps_per_unit, zero_point))
