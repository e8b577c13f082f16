"""What the window remembers between runs. A missing or damaged value falls back to its default."""

import struct
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import QByteArray, QSettings

FORMAT_VERSION = 2
_MOST_RECENT = 10


class Shares(NamedTuple):
    """How much of the window's width, or of its height, each dock takes."""

    left: float = 0.27
    right: float = 0.3
    bottom: float = 0.36


def _splitter_shares(state: QByteArray, count: int) -> list[float] | None:
    """A QSplitter saves a marker, a version, the number of its parts and then their sizes."""
    form, data = f">3i{count}i", bytes(state.data())
    if len(data) < struct.calcsize(form):
        return None
    _, _, stored, *sizes = struct.unpack_from(form, data)
    return [size / sum(sizes) for size in sizes] if stored == count and min(sizes) > 0 else None


class Settings:
    def __init__(self, store: QSettings) -> None:
        self._store = store
        if str(store.value("version")) == "1":
            self._from_version_1()

    def _from_version_1(self) -> None:
        """Then the panels lay in splitters. The docks take the same shares of the window."""
        across, down = _splitter_shares(self.layout_of("views"), 3), _splitter_shares(self.layout_of("main"), 2)
        shares = {"left": across and across[0], "right": across and across[2], "bottom": down and down[1]}
        for name, share in shares.items():
            if share:
                self._store.setValue(f"shares/{name}", share)
        for name in ("views", "main"):
            self._store.remove(f"layout/{name}")
        self._store.setValue("version", FORMAT_VERSION)

    def _set(self, key: str, value: object) -> None:
        if not self._store.contains("version"):
            self._store.setValue("version", FORMAT_VERSION)
        self._store.setValue(key, value)

    def recent_files(self) -> list[Path]:
        return list(map(Path, self._texts("recent")))

    def _texts(self, key: str) -> list[str]:
        stored = self._store.value(key, [])
        return [text for text in (stored if isinstance(stored, list) else [stored]) if text and isinstance(text, str)]

    def add_recent_file(self, path: Path) -> None:
        paths = dict.fromkeys([path.absolute(), *self.recent_files()])
        self._set("recent", [str(known) for known in paths][:_MOST_RECENT])

    def clear_recent_files(self) -> None:
        self._store.remove("recent")

    @property
    def theme(self) -> str:
        return str(self._store.value("theme", "System"))

    @theme.setter
    def theme(self, choice: str) -> None:
        self._set("theme", choice)

    @property
    def columns(self) -> list[str]:
        return self._texts("columns")

    @columns.setter
    def columns(self, titles: list[str]) -> None:
        self._set("columns", titles)

    @property
    def is_measuring(self) -> bool:
        return str(self._store.value("measuring")).lower() != "false"

    @is_measuring.setter
    def is_measuring(self, is_on: bool) -> None:
        self._set("measuring", is_on)

    @property
    def shares(self) -> Shares:
        """For docks that have no stored layout yet."""
        try:
            stored = [float(str(self._store.value(f"shares/{n}", usual))) for n, usual in Shares()._asdict().items()]
        except ValueError:
            return Shares()
        return Shares(*stored) if all(0 < share < 1 for share in stored) else Shares()

    def layout_of(self, name: str) -> QByteArray:
        stored = self._store.value(f"layout/{name}")
        return stored if isinstance(stored, QByteArray) else QByteArray()

    def save_layout(self, name: str, state: QByteArray) -> None:
        self._set(f"layout/{name}", state)
