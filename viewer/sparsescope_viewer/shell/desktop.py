"""Puts Sparsescope in a Linux desktop's applications menu."""

import re
import sys
from pathlib import Path

from PySide6.QtCore import QStandardPaths

from sparsescope.errors import WriteError
from sparsescope_resources import DESKTOP_ENTRY, ICON
from sparsescope_viewer.state.tasks import Tasks
from sparsescope_viewer.widgets.banner import Banner


def is_supported() -> bool:
    return sys.platform == "linux"


def install(tasks: Tasks, banner: Banner) -> None:
    folder = Path(QStandardPaths.writableLocation(QStandardPaths.StandardLocation.ApplicationsLocation))
    tasks.start("desktop", lambda: _write_entry(folder), lambda path: banner.say(f"Wrote {path}", "good"))


def _write_entry(folder: Path) -> Path:
    """The entry names this very installation, which need not be on the PATH."""
    python = re.sub(r'(["`$\\])', r"\\\\\1", sys.executable).replace("%", "%%")
    text = DESKTOP_ENTRY.read_text("utf-8").replace("Exec=sparsescope", f'Exec="{python}" -m sparsescope_viewer')
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / DESKTOP_ENTRY.name).write_text(text.replace("Icon=sparsescope", f"Icon={ICON}"), "utf-8")
    except OSError as error:
        raise WriteError(f"cannot write to {folder}: {error.strerror}") from error
    return folder / DESKTOP_ENTRY.name
