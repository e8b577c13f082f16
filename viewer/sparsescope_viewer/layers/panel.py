"""Every module, op and constant, as a tree or as a list."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QLineEdit, QMenu

from sparsescope.analysis.zeros import STANDARD_BLOCKS, BlockStats, block_stats, for_each
from sparsescope.profiling.layer_tree import Node
from sparsescope_viewer.layers.columns import BLOCKS, DEFAULT, HELP, Sources, columns_for, details, raw_name
from sparsescope_viewer.layers.menu import layer_menu
from sparsescope_viewer.state.scene import Selection
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import Line, button, column, menu_button, row, tip
from sparsescope_viewer.widgets.lazy import LazyPanel
from sparsescope_viewer.widgets.table import Column
from sparsescope_viewer.widgets.tree import Tree

# A tree opens level by level while it has fewer rows than this.
_ROWS_AT_FIRST = 6


class LayersPanel(LazyPanel):
    def __init__(self, session: Session) -> None:
        self.filter = QLineEdit(placeholderText="Filter by name or op", clearButtonEnabled=True)
        self.flat = button("List", "Leave out the modules, so that sorting ranks all layers", checkable=True)
        super().__init__(session.layers.changed, self.filter.textChanged, self.flat.toggled)
        self._session, self._document = session, session.document
        self._blocks: dict[int, list[BlockStats]] = {}
        # The row that was clicked, while the selection is what that gave. A module has no selection of its own.
        self._clicked: tuple[int | str, Selection] | None = None
        self._is_new = True
        self.table: Tree[Node] = Tree("Layers", lambda node: node.key, self._children)
        self.columns = menu_button("Columns", "Choose the columns", menu := QMenu(self, toolTipsVisible=True))
        self._switches = {title: menu.addAction(title) for title in HELP}
        for title, switch in self._switches.items():
            switch.setCheckable(True)
            switch.setChecked(title in DEFAULT)
            switch.setToolTip(tip(HELP[title]))
            switch.triggered.connect(self.refresh)
        self.note = Line("faint")
        self.note.hide()
        self.setLayout(column(row(self.filter, self.flat, self.columns), self.table, self.note, margin=4))
        self.table.chosen.connect(self._choose)
        for part in (self.table, self.table.horizontalHeader()):
            part.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.table.customContextMenuRequested.connect(self._offer_menu)
        self.table.horizontalHeader().customContextMenuRequested.connect(self.columns.showMenu)
        session.figures.changed.connect(self._show_columns)
        session.assessment.findings_changed.connect(self._show_columns)
        self._document.opened.connect(self._start_over)
        self._document.display.selection_changed.connect(self._reveal)

    @property
    def titles(self) -> list[str]:
        """Of the chosen columns."""
        return [title for title, switch in self._switches.items() if switch.isChecked()]

    def choose_columns(self, titles: Sequence[str]) -> None:
        """None at all stands for the usual ones."""
        wanted = set(titles or DEFAULT)
        for title, switch in self._switches.items():
            switch.setChecked(title in wanted)
        self.refresh()

    @property
    def _is_flat(self) -> bool:
        return self.flat.isChecked() or bool(self.filter.text().strip())

    def _children(self, node: Node) -> Sequence[Node]:
        """One constant alone is all that its op's row shows."""
        return node.children if node.is_module or len(node.children) > 1 else ()

    def _start_over(self, is_reload: bool) -> None:
        self._blocks, self._clicked = {}, None
        if not is_reload:
            self._is_new = True
            self.filter.clear()
            self.table.close_all()
            self.table.unsort()

    def forget(self) -> None:
        self._document.tasks.cancel("blocks")
        self.table.set_rows([])
        self.table.set_columns([])

    def refresh(self) -> None:
        tree, wanted = self._session.layers.tree, self.filter.text().strip().lower()
        if tree is None:
            self.forget()
            return
        rows, model = list(tree.root.children), tree.side.model
        if self._is_flat:
            rows = [node for node in tree.nodes.values() if node.op or tree.parents.get(node) is tree.root]
            rows = [node for node in rows if not node.is_module]
        if wanted:

            def text(node: Node) -> str:
                raw = " ".join(raw_name(model, each) for each in node.walk())
                return f"{node.name} {node.op.label if node.op else ''} {raw}".lower()

            # Raw names list all that was fused, so they count only where no layer name matches.
            rows = [node for node in rows if wanted in node.name.lower()] or [n for n in rows if wanted in text(n)]
        self.table.when_empty = "No layer matches" if wanted else "No layers"
        self.table.set_rows([])
        self._show_columns()
        self.table.set_rows(rows)
        while self._is_new and 0 < len(rows) < _ROWS_AT_FIRST:
            modules = [node for node in rows if node.is_module]
            self.table.set_open(modules)
            rows = [child for node in modules for child in node.children]
        self._reveal(scroll=self._is_new)
        self._is_new = False
        if BLOCKS in self.titles:
            weights = [summary.weight for summary in tree.side.summaries.values() if summary.is_layer]
            done = partial(self._show_blocks, [weight.id for weight in weights])
            self._document.tasks.start("blocks", lambda: for_each(block_stats, weights), done, status="Counting blocks")

    def _show_blocks(self, weights: list[int], stats: list[list[BlockStats]]) -> None:
        self._blocks = dict(zip(weights, stats, strict=True))
        self._show_columns()

    def _show_columns(self) -> None:
        session, tree, is_flat = self._session, self._session.layers.tree, self._is_flat
        if tree is None or not self.isVisible():
            self.outdate_if_hidden()
            return
        names = Column[Node](
            "Layer",
            lambda node: node.name if is_flat and not node.weight else node.title,
            help="Click a heading to sort by it, and twice more for the order of execution",
            tooltip=partial(details, tree.side.model),
            is_path=True,
            branch=self.table.branch,
        )
        sources = Sources(session.figures.of(tree.side.model), session.assessment.savings, self._blocks)
        self.table.set_columns([names, *(each for title in self.titles for each in columns_for(title, sources))])
        self.note.say(problem := session.figures.problem and f"Not all was measured: {session.figures.problem}")
        self.note.setVisible(bool(problem))

    def _reveal(self, *, scroll: bool = True) -> None:
        tree, selection = self._session.layers.tree, self._document.display.selection
        trail = tree.trail(selection) if tree else []
        if self._clicked and self._clicked[1] == selection:
            key = self._clicked[0]
        else:
            key, self._clicked = trail[-1].key if trail else "", None
            self.table.set_open(trail[:-1])
        self.table.mark(lambda node: node.key == key, scroll=scroll)

    def _choose(self, node: Node, number: int) -> None:
        display, tree = self._document.display, self._session.layers.tree
        if tree is None:
            return
        self._clicked = node.key, tree.selecting(node)
        display.select(self._clicked[1])
        self._reveal()
        if block := next((b for b in STANDARD_BLOCKS if str(b) == self.table.source.columns[number].title), None):
            display.set_block(block)

    def _offer_menu(self, point: QPoint) -> None:
        tree, node = self._session.layers.tree, self.table.row_at(point)
        if tree and node:
            self._choose(node, 0)
            layer_menu(self, self._document, tree.side.model, node).popup(self.table.viewport().mapToGlobal(point))
