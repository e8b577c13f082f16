"""The real values that black and white stand for."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsescope.data.images import frame_of
from sparsescope.data.model_notes import normalization, quantized_form
from sparsescope.data.storage import number_text
from sparsescope.data.values import has_steps, real_bounds
from sparsescope.errors import InputError
from sparsescope.model import Model, Tensor
from sparsescope.sparse.layout import Array

# Calibration data may fall this share of the range short of pure black or white.
_SHORTFALL = 0.02


class PixelRange(NamedTuple):
    """One value for all channels, or one for each."""

    black: tuple[float, ...]
    white: tuple[float, ...]

    @classmethod
    def normalizing(cls, mean: Array, std: Array) -> "PixelRange":
        return cls(tuple((-mean / std).tolist()), tuple(((255 - mean) / std).tolist()))

    @property
    def ends(self) -> tuple[float, float]:
        return min(self.black), max(self.white)

    def applied(self, pixels: Array) -> Array:
        """The last axis counts channels."""
        black, white = np.array(self.black), np.array(self.white)
        real: Array = (pixels * (white - black) / 255 + black).astype(np.float32)
        return real

    def __str__(self) -> str:
        return " to ".join(map(number_text, self.ends)) + " by channel" * (len(set(self.black)) > 1)


UNSCALED = PixelRange((0,), (255,))
USUAL_RANGES = {
    "0:1": PixelRange((0,), (1,)),
    "-1:1": PixelRange((-1,), (1,)),
    "0:255": UNSCALED,
    "imagenet": PixelRange.normalizing(255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])),
}
GivenRange = str | tuple[float, float]


class PixelRangeError(InputError):
    """The user must say what range the model's pixels have. Each of `choices` is a value for `input_range`."""

    choices = tuple(USUAL_RANGES)

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason}; give --input-range LOW:HIGH, usually one of {', '.join(self.choices)}"


class Decision(NamedTuple):
    range: PixelRange
    basis: str


def parse_range(given: GivenRange) -> PixelRange:
    if isinstance(given, str) and given.lower() in USUAL_RANGES:
        return USUAL_RANGES[given.lower()]
    try:
        low, high = map(float, given.split(":") if isinstance(given, str) else given)
    except ValueError:
        low = high = math.nan
    if not (low != high and abs(low) + abs(high) < 1e30):
        raise InputError(f"the input range must be two different numbers as LOW:HIGH, or imagenet, not {given!r}")
    return PixelRange((low,), (high,))


def told_range(model: Model, tensor: Tensor) -> Decision | None:
    """The range that the model states, or that its input leaves no doubt about."""
    frame, quantized = frame_of(tensor), quantized_form(model, tensor)
    if frame is None:
        return None
    if tensor.dtype.is_integer and not has_steps(tensor):
        is_signed_byte = tensor.dtype.numpy == np.int8
        return Decision(PixelRange((-128,), (127,)) if is_signed_byte else UNSCALED, "from the input's type")
    if (stated := normalization(model, tensor)) and stated[0].size in (1, frame.channels):
        pixels = PixelRange.normalizing(*stated)
        if not is_mostly_clipped(pixels.ends, quantized):
            return Decision(_snapped(pixels, quantized), "from the model's metadata")
    # 16-bit inputs are symmetric, so 0:1 and -1:1 look alike.
    if has_steps(quantized) and quantized.dtype.bits == 8:
        for pixels in (*USUAL_RANGES.values(), PixelRange((-128,), (127,))):
            low, high = pixels.ends
            is_near = _is_near(pixels.ends, real_bounds(quantized), _SHORTFALL * (high - low))
            if is_near and len(pixels.black) in (1, frame.channels):
                return Decision(_snapped(pixels, quantized), "from the input's quantization")
    return None


def is_mostly_clipped(ends: tuple[float, float], tensor: Tensor) -> bool:
    if not has_steps(tensor):
        return False
    low, high = real_bounds(tensor)
    return min(high, ends[1]) - max(low, ends[0]) < (ends[1] - ends[0]) / 2


def _is_near(ends: Sequence[float], others: Sequence[float], distance: float) -> bool:
    return all(abs(end - other) <= distance for end, other in zip(ends, others, strict=True))


def _snapped(pixels: PixelRange, tensor: Tensor) -> PixelRange:
    """A range within a step of an 8-bit input's own means a step for each grey, as an app would feed it."""
    if not has_steps(tensor) or tensor.dtype.bits != 8 or len(set(pixels.black)) > 1:
        return pixels
    low, high = real_bounds(tensor)
    is_own = pixels != UNSCALED and _is_near(pixels.ends, (low, high), 1.01 * tensor.step[0])
    return PixelRange((low,), (high,)) if is_own else pixels
