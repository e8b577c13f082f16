"""Remakes screenshots/ from the real window. With no display, run it under `xvfb-run -s "-screen 0 1440x900x24"`."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QEventLoop, QSettings, Qt, QTimer

from sparsescope.passes import parse_pass
from sparsescope.search import Budget
from sparsescope.sparse.layout import Block
from sparsescope.targets import TARGETS
from sparsescope_resources import EXAMPLES
from sparsescope_viewer.layers.columns import BLOCKS
from sparsescope_viewer.shell.application import start_qt
from sparsescope_viewer.shell.window import MainWindow
from sparsescope_viewer.state.loading import Request
from sparsescope_viewer.state.optimizer import Goal
from sparsescope_viewer.state.scene import View

ROOT = Path(__file__).resolve().parents[1]
VISUAL_WAKE_WORDS = ROOT.parent / "shared" / "corpus" / "mlperf_vww_96_int8.tflite"


class Studio:
    def __init__(self, window: MainWindow) -> None:
        self.window, self.document, self.space = window, window.document, window.workspace

    def settle(self) -> None:
        while True:
            loop = QEventLoop()
            QTimer.singleShot(30, loop.quit)
            loop.exec()
            if self.window.is_settled:
                return

    def open(self, request: Request, *specs: str, select: str | None = None) -> None:
        self.document.open(request._replace(select=select))
        self.settle()
        self.window.banner.hide()
        self.space.reset_layout()
        self.space.results.setVisible(bool(specs))
        for tabs in (self.space.centre, *self.space.docks):
            tabs.setCurrentIndex(0)
        self.document.display.set_block(Block(1, 4))
        self.space.heat.modes.buttons["Zeros"].click()
        for spec in specs:
            self.document.pipeline.add_pass(parse_pass(spec))
        self.settle()

    def example(self, name: str, *specs: str, select: str | None = None) -> None:
        self.open(Request.of_example(EXAMPLES[name]), *specs, select=select)

    def shoot(self, name: str, *actions: Callable[[], object]) -> None:
        for action in actions:
            action()
            self.settle()
        self.settle()
        self.window.grab().save(str(ROOT / "screenshots" / f"{name}.png"))

    def shoot_all(self) -> None:
        document, space = self.document, self.space
        heat, graph, unfold = space.heat, space.graph.canvas, self.window.menus.actions["Unfold"].trigger
        values = heat.modes.buttons["Values"].click

        def diff() -> None:
            document.display.set_view(View.DIFF)

        def findings() -> None:
            space.bring_forward(space.findings)

        def cost() -> None:
            space.bring_forward(space.check)

        def show_blocks() -> None:
            space.bring_forward(space.layers)
            space.layers.choose_columns([BLOCKS])
            space.resizeDocks([space.left], [440], Qt.Orientation.Horizontal)

        def search() -> None:
            self.window.session.optimizer.start(Goal("size", Budget(max_drop=1)))

        self.shoot("welcome")
        self.example("digits")
        self.shoot("findings", findings)
        zoom = (lambda: document.display.set_block(Block(4, 4)), lambda: heat.canvas.zoom_by(5))
        self.shoot("block-configs", show_blocks, *zoom)
        self.example("digits")
        self.shoot("optimized", lambda: self.window.session.optimizer.start(Goal("size")), cost, graph.fit)
        self.example("digits", "sparse-encode")
        self.shoot("diff-sparse-encode", unfold, diff, graph.fit)
        self.example("hybrid", "decompose-hybrid")
        self.shoot("diff-decompose-hybrid", lambda: document.set_target(TARGETS["litert-cpu"]), diff, graph.fit)
        document.set_target(TARGETS["litert"])
        unfold()
        self.example("state", "split-state")
        self.shoot("diff-split-state", values, lambda: document.display.set_view(View.SPLIT), graph.fit)
        self.example("shuffle", "shuffle:fix_batch=true")
        self.shoot("diff-shuffle", diff, graph.fit)
        self.example("digits", "prune:sparsity=0.8,block=1x4", select="dense_1/kernel")
        self.shoot("prune", diff, lambda: space.bring_forward(space.sweep))
        self.example("dense")
        self.shoot("trade-off", search)
        self.example("digits", "trim-channels", select="dense_3/kernel")
        dark = (lambda: self.window.set_theme("Dark"), values)
        self.shoot("dark", *dark, lambda: document.display.set_view(View.SPLIT), graph.fit)
        self.window.set_theme("Light")
        if not VISUAL_WAKE_WORDS.exists():
            print(
                f"overview.png and treemap.png are left as they are, since {VISUAL_WAKE_WORDS.name} is absent",
                file=sys.stderr,
            )
            return
        self.open(Request(VISUAL_WAKE_WORDS))
        self.shoot("treemap", lambda: space.bring_forward(space.overview))
        self.open(Request(VISUAL_WAKE_WORDS), "sparse-encode", select="model/conv2d_8/Conv2D")
        self.shoot("overview", space.results.hide, lambda: document.display.set_block(Block(1, 16)), graph.fit)


def main() -> None:
    application = start_qt()
    with tempfile.TemporaryDirectory() as folder:
        window = MainWindow(QSettings(str(Path(folder) / "settings.ini"), QSettings.Format.IniFormat))
        window.set_theme("Light")
        window.showNormal()
        window.resize(1440, 900)
        (ROOT / "screenshots").mkdir(exist_ok=True)
        Studio(window).shoot_all()
        window.document.tasks.shut_down()
    application.quit()


if __name__ == "__main__":
    main()
