"""Lossless reading and writing of .tflite and .circle files."""

from sparsescope.formats.files import format_for, packaged, read, replacing, write_image
from sparsescope.formats.reader import parse
from sparsescope.formats.writer import Image, image_of, serialize

__all__ = ["Image", "format_for", "image_of", "packaged", "parse", "read", "replacing", "serialize", "write_image"]
