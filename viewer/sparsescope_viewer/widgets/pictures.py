"""Saves anything that can be painted as PNG or SVG."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PySide6.QtCore import QBuffer, QIODevice, QRectF, QSize
from PySide6.QtGui import QImage, QPainter

from sparsescope.errors import WriteError
from sparsescope.formats import replacing
from sparsescope.sparse.layout import Array

_LONGEST_SIDE, _MOST_PIXELS = 32000, 64_000_000
_QUICK_PNG = 85  # a quality, which for PNG means light compression


def to_image(pixels: Array) -> QImage:
    rgb = np.ascontiguousarray(pixels)
    image = QImage(rgb.data, rgb.shape[1], rgb.shape[0], rgb.strides[0], QImage.Format.Format_RGB888)
    return image.convertToFormat(QImage.Format.Format_RGB32)


def save_image(image: QImage, path: Path) -> None:
    with replacing(path) as draft:
        if not image.save(str(draft), None, _QUICK_PNG):
            raise WriteError(f"cannot write {path}: end its name in .png, and check that the disk has room")


def save_picture(path: Path, width: float, height: float, paint: Callable[[QPainter], None]) -> None:
    """A PNG gets two pixels per unit, or fewer if it would be too large to open."""
    if path.suffix.lower() == ".svg":
        _save_svg(path, width, height, paint)
        return
    scale = min(2.0, _LONGEST_SIDE / max(width, height), (_MOST_PIXELS / (width * height)) ** 0.5)
    image = QImage(max(1, round(width * scale)), max(1, round(height * scale)), QImage.Format.Format_RGB32)
    with QPainter(image) as painter:
        painter.scale(scale, scale)
        paint(painter)
    save_image(image, path)


def _save_svg(path: Path, width: float, height: float, paint: Callable[[QPainter], None]) -> None:
    from PySide6.QtSvg import QSvgGenerator

    content = QBuffer()
    content.open(QIODevice.OpenModeFlag.WriteOnly)
    generator = QSvgGenerator()
    generator.setOutputDevice(content)
    generator.setSize(QSize(round(width), round(height)))
    generator.setViewBox(QRectF(0, 0, width, height))
    generator.setTitle("Sparsescope")
    generator.setDescription("")
    with QPainter(generator) as painter:
        paint(painter)
    with replacing(path) as draft:
        draft.write_bytes(content.data().data())
