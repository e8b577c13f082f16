"""The samples for one input: what their numbers mean, and whether the input can take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparsescope.data.images import frame_of
from sparsescope.data.input_roles import is_mask, table_rows
from sparsescope.data.matching import can_hold
from sparsescope.data.model_notes import quantized_form
from sparsescope.data.pixel_range import UNSCALED, Decision, PixelRange, PixelRangeError, is_mostly_clipped, told_range
from sparsescope.data.source import Offer
from sparsescope.data.stacking import Stack, as_pictures, stack_of
from sparsescope.data.storage import Values, number_text
from sparsescope.data.values import converted, has_steps, real_bounds, to_stored
from sparsescope.errors import InputError
from sparsescope.model import DType, Model, Tensor
from sparsescope.sparse.layout import Array
from sparsescope.text import dims, printable


class Reference(NamedTuple):
    """An input of a model that the data was meant for, and the pixel range that this model tells."""

    name: str
    tensor: Tensor
    quantized: Tensor
    pixels: Decision | None

    @classmethod
    def of(cls, model: Model, name: str, tensor: Tensor) -> "Reference":
        return cls(name, tensor, quantized_form(model, tensor), told_range(model, tensor))


@dataclass(frozen=True, eq=False)
class Column:
    """The values are real, unless they are `stored_as` a quantized tensor or are `pixels` from 0 to 255."""

    values: Values
    stack: Stack
    stored_as: Tensor | None = None
    pixels: Decision | None = None

    def sample(self, number: int, tensor: Tensor) -> Array:
        """As this tensor holds it."""
        sample = self.stack.sample(self.values, number)
        if tensor.dtype is DType.STRING:
            return np.char.encode(sample) if sample.dtype.kind == "U" else sample
        if self.stored_as:
            return converted(np.asarray(sample, self.stored_as.dtype.numpy, order="C"), self.stored_as, tensor)
        if self.pixels:
            frame = frame_of(tensor)
            axis = -3 if frame and frame.channels_first else -1
            real = self.pixels.range.applied(np.atleast_1d(sample).swapaxes(axis, -1))
            sample = real.swapaxes(axis, -1).reshape(sample.shape)
            sample = sample if tensor.dtype.is_float or has_steps(tensor) else np.rint(sample)
        return to_stored(sample, tensor)


def column_for(
    model: Model,
    own: Reference,
    references: Sequence[Reference],
    values: Values,
    offer: Offer,
    given: PixelRange | None,
) -> Column:
    """The values must fit the model's `own` input. The references say what they mean, the first before the others."""
    name, tensor = printable(own.name), own.tensor
    if not can_hold(tensor, values):
        held = "pickled objects, not plain arrays" if values.dtype.hasobject else values.dtype
        raise InputError(f"{values.origin} holds {held}, but {name} expects {tensor.dtype}")
    stack = as_pictures(values, tensor) if offer.is_decoded_images else stack_of(values, tensor)
    if stack is None:
        raise InputError(
            f"{values.origin} has shape {dims(values.shape)}, but {name} expects {dims(tensor.dynamic_shape)}, "
            "or a stack of such samples"
        )
    if not values.is_real:
        return Column(values, stack)
    _require_fitting_values(model, own, values, values.shape[0] if stack.rows > 1 else stack.samples)
    frame = frame_of(tensor)
    takes_real = tensor.dtype.is_float or has_steps(tensor)
    are_pixels = offer.is_decoded_images or (takes_real and _may_be_pixels(values, offer, given))
    if are_pixels and given and (frame or len(model.subgraphs[0].inputs) == 1):
        if len(given.black) not in (1, frame.channels if frame else 1):
            raise InputError(f"that input range is for colour images, but {name} expects {dims(tensor.dynamic_shape)}")
        return Column(values, stack, pixels=Decision(given, "as given"))
    if not offer.is_decoded_images and (stored_as := _stored_as(values, references)):
        return Column(values, stack, stored_as=stored_as)
    if are_pixels:
        return Column(values, stack, pixels=_pixel_range(references, values, offer))
    return Column(values, stack)


def _may_be_pixels(values: Values, offer: Offer, given: PixelRange | None) -> bool:
    """An array of floats is as the model takes it, unless the user gives a range."""
    is_untyped = offer.is_text or values.dtype.kind in "iu" or given is not None
    low, high, is_whole = values.span
    return values.dtype == np.uint8 or (is_untyped and is_whole and low >= 0 and 1 < high <= 255)


def _stored_as(values: Values, references: Sequence[Reference]) -> Tensor | None:
    """The quantized input whose integers these are."""
    first, *peers = (reference.tensor for reference in references)
    if has_steps(first) and values.dtype.kind == first.dtype.numpy.kind:
        bounds = np.iinfo(first.dtype.numpy)  # numpy's default width is no mistake, as long as the values survive
        if bounds.min <= values.span.low and values.span.high <= bounds.max:
            return first
    if values.dtype == np.uint8 and frame_of(first):
        return None
    return next((peer for peer in peers if has_steps(peer) and peer.dtype.numpy == values.dtype), None)


def _pixel_range(references: Sequence[Reference], values: Values, offer: Offer) -> Decision | None:
    name, (low, high, _) = printable(references[0].name), values.span
    # Small whole numbers in a table are as likely to be counts or scores.
    if values.dtype != np.uint8 and high <= 127:
        return None
    if told := next((reference.pixels for reference in references if reference.pixels), None):
        return told
    if offer.is_decoded_images:
        raise PixelRangeError(f"the model does not say what range of pixel values {name} takes")
    for reference in references:
        if is_mostly_clipped((low, high), reference.quantized):
            taken = " to ".join(map(number_text, real_bounds(reference.quantized)))
            raise PixelRangeError(f"{values.origin} holds values up to {high:g}, but {name} takes only {taken}")
    return Decision(UNSCALED, "as the data has them") if frame_of(references[0].tensor) else None


def _require_fitting_values(model: Model, own: Reference, values: Values, samples: int) -> None:
    name, tensor = printable(own.name), own.tensor
    low, high, is_whole = values.span
    if not (np.isfinite(low) and np.isfinite(high)):
        # Minus infinity is how a mask shuts out a token.
        if not (high < np.inf and tensor.dtype.is_float and is_mask(model, own.name, tensor)):
            raise values.refuse(lambda piece: ~np.isfinite(piece), samples, "")
    elif tensor.dtype in (DType.FLOAT16, DType.FLOAT32):
        largest = float(np.finfo(tensor.dtype.numpy).max)
        if max(high, -low) > largest:
            raise values.refuse(lambda piece: abs(piece) > largest, samples, f", which is beyond {tensor.dtype}")
    if has_steps(tensor):
        return
    if (rows := table_rows(model, tensor)) and not 0 <= low <= high < rows:
        why = f", but {name} looks up a table whose rows are 0 to {rows - 1}"
        raise values.refuse(lambda piece: (piece < 0) | (piece >= rows), samples, why)
    if tensor.dtype.numpy.kind in "biu" and not (values.dtype == np.uint8 and own.pixels):
        bounds = None if tensor.dtype is DType.BOOL else np.iinfo(tensor.dtype.numpy)
        least, most = (bounds.min, bounds.max) if bounds else (0, 1)
        if not (is_whole and least <= low and high <= most):
            why = f", but {name} expects {tensor.dtype}"
            raise values.refuse(lambda piece: (piece < least) | (piece > most) | (piece % 1 != 0), samples, why)
