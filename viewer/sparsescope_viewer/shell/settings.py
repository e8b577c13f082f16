"""What the window remembers between runs. A missing or damaged value falls back to its default."""

from pathlib import Path

from PySide6.QtCore import QByteArray, QSettings

FORMAT_VERSION = 1
_MOST_RECENT = 10


class Settings:
    def __init__(self, store: QSettings) -> None:
        self._store = store

    def _set(self, key: str, value: object) -> None:
        if not self._store.contains("version"):
            self._store.setValue("version", FORMAT_VERSION)
        self._store.setValue(key, value)

    def recent_files(self) -> list[Path]:
        stored = self._store.value("recent", [])
        return [
            Path(path) for path in (stored if isinstance(stored, list) else [stored]) if path and isinstance(path, str)
        ]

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

    def layout_of(self, name: str) -> QByteArray:
        stored = self._store.value(f"layout/{name}")
        return stored if isinstance(stored, QByteArray) else QByteArray()

    def save_layout(self, name: str, state: QByteArray) -> None:
        self._set(f"layout/{name}", state)
