"""Which inputs take a picture, and how a picture is decoded and fitted to one."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sparsescope import limits
from sparsescope.errors import InputError
from sparsescope.model import Tensor
from sparsescope.sparse.layout import Array

if TYPE_CHECKING:
    from PIL.Image import Image

# HEIC and AVIF are listed so that such a photo is named as unreadable, and not passed over as a stray file.
_SUFFIXES = "png jpg jpeg jfif bmp gif webp tif tiff ppm pgm pbm heic avif"
SUFFIXES = frozenset(f".{suffix}" for suffix in _SUFFIXES.split())
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_THUMBNAIL_SIDE = 96


class Frame(NamedTuple):
    """The picture that an input takes. A free side is -1."""

    height: int
    width: int
    channels: int
    channels_first: bool = False

    def sized(self, height: int, width: int) -> "Frame":
        """With these for its free sides."""
        return self._replace(
            height=height if self.height < 0 else self.height, width=width if self.width < 0 else self.width
        )

    def arranged(self, pixels: Array) -> Array:
        """From height, width and channels to the input's order."""
        return pixels.transpose(2, 0, 1) if self.channels_first else pixels

    def upright(self, sample: Array) -> Array:
        """From the input's shape to height, width and channels."""
        if sample.ndim == 4:
            return sample[0].transpose(1, 2, 0) if self.channels_first else sample[0, ...]
        return self.upright(sample[None]) if self.channels > 1 else np.atleast_3d(np.squeeze(sample))


def frame_of(tensor: Tensor) -> Frame | None:
    shape = tensor.dynamic_shape
    if not (tensor.dtype.is_float or tensor.dtype.is_integer) or 0 in shape:
        return None
    if len(shape) == 3 and shape[0] in (1, -1) and shape[2] not in MODES:
        shape = (*shape, 1)
    elif len(shape) == 3:
        shape = (1, *shape)
    if len(shape) != 4 or shape[0] not in (1, -1):
        return None
    if shape[3] in MODES:
        frame = Frame(shape[1], shape[2], shape[3])
    elif shape[1] in MODES:
        frame = Frame(shape[2], shape[3], shape[1], channels_first=True)
    else:
        return None
    return None if 1 in (frame.height, frame.width) else frame


def decoded(path: Path, name: str, frame: Frame) -> Array:
    """Bytes by height, width and channel. A free side keeps the picture's own."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        if not path.is_file():
            raise OSError("it is not a file")
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise ValueError(
                    f"it has {image.width:,}×{image.height:,} pixels; the limit is {limits.IMAGE_PIXELS:,}"
                )
            return _fitted(ImageOps.exif_transpose(image), frame)
    except UnidentifiedImageError as error:
        raise InputError(f"cannot read the image {name}: it is not a {', '.join(_FORMATS)} file") from error
    except Exception as error:  # Pillow's decoders raise many types for a damaged file
        raise InputError(f"cannot read the image {name}: {getattr(error, 'strerror', None) or error}") from error


def resized(pixels: Array, frame: Frame) -> Array:
    from PIL import Image

    return _fitted(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), frame)


def thumbnail(pixels: Array) -> Array:
    shrink = max(1.0, max(pixels.shape[:2]) / _THUMBNAIL_SIDE)
    height, width = (max(1, round(side / shrink)) for side in pixels.shape[:2])
    return resized(pixels, Frame(height, width, 3))


def _fitted(image: "Image", frame: Frame) -> Array:
    from PIL import Image

    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255
        image = Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("its pixels are floats, which have no fixed range; save it as an array")
    elif image.mode == "P":
        image = image.convert("RGBA")
    frame = frame.sized(image.height, image.width)
    image = image.convert(MODES[frame.channels]).resize((frame.width, frame.height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(frame.height, frame.width, frame.channels)
