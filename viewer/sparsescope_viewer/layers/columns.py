"""The columns that the tree of layers can have."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial

from sparsescope.analysis.table import storage
from sparsescope.analysis.zeros import STANDARD_BLOCKS, BlockStats
from sparsescope.model import Model
from sparsescope.profiling.layer_tree import Node
from sparsescope.text import counted, dims, percent, size
from sparsescope_viewer.state.metrics import BYTES, METRICS, Metric, ModelFigures
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.table import Column

BLOCKS = "Empty blocks"
DEFAULT = ("Zeros", "Size", "Time")
HELP = {
    "Op": "The kind of op",
    "Shape": "The shape and type of its largest weights",
    "Zeros": "The share of weights that equal the zero point",
    "Size": BYTES.help,
    "Waste": "Bytes that a lossless pass can save on this target. Findings say how",
    **{metric.title: metric.help for metric in METRICS},
    BLOCKS: "For each block config, the percent of blocks that hold only zeros. A click shows them in the heatmap",
}


@dataclass(frozen=True)
class Sources:
    """`savings` and `blocks` are by weight."""

    figures: ModelFigures
    savings: Mapping[int, int]
    blocks: Mapping[int, list[BlockStats]] = field(default_factory=dict)


def raw_name(model: Model, node: Node) -> str:
    """As the file has it: of a constant, or of an op's result."""
    tensor = node.weight.weight.tensor if node.weight else model.result(node.op) if node.op else None
    return tensor.label if tensor else ""


def details(model: Model, node: Node) -> str:
    if node.is_module:
        return f"{node.name}\n{counted(len(node.ops), 'op')}"
    lines = [node.name, model.op_label(node.op) if node.op else "", _shape(node)]
    if node.weight:
        weight = node.weight.weight
        lines += [storage(weight), f"shared by {len(weight.uses):,} ops" * (len(weight.uses) > 1), node.weight.problem]
    return "\n".join(filter(None, [*lines, f"In the file: {raw_name(model, node)}"]))


def columns_for(title: str, sources: Sources) -> list[Column[Node]]:
    if title == BLOCKS:
        return [_block_column(number, sources.blocks) for number in range(len(STANDARD_BLOCKS))]
    if title == "Op":
        return [Column(title, lambda node: node.op.label if node.op else "", 18, help=HELP[title])]
    if title == "Shape":
        return [Column(title, _shape, 20, lambda node: node.totals.values, HELP[title])]
    if title == "Zeros":
        return [replace(_figure_column(title, _sparsity, percent, 5), bar=_sparsity)]
    if title == "Size":
        return [_figure_column(title, lambda node: node.totals.bytes or None, size)]
    if title == "Waste":
        return [_figure_column(title, lambda node: sum(sources.savings.get(w, 0) for w in node.weights) or None, size)]
    metric = next(metric for metric in METRICS if metric.title == title)
    return [_figure_column(title, partial(_total, sources.figures, metric), metric.wording)]


def _total(figures: ModelFigures, metric: Metric, node: Node) -> float | None:
    return figures.total(metric, node.ops)


def _sparsity(node: Node) -> float | None:
    if node.weight:
        return None if node.weight.zeros is None else node.weight.sparsity
    return node.totals.sparsity


def _shape(node: Node) -> str:
    largest = max(node.children, key=lambda child: child.totals.bytes, default=node) if node.op else node
    tensor = largest.weight.weight.tensor if largest.weight else None
    return f"{dims(tensor.shape)} {tensor.dtype}" if tensor else ""


def _figure_column(
    title: str, figure: Callable[[Node], float | None], wording: Callable[[float], str], width: int = 7
) -> Column[Node]:
    known = cache(figure)
    return Column(
        title,
        lambda node: "" if (value := known(node)) is None else wording(value),
        max(width, len(title) - 1),
        lambda node: -1 if (value := known(node)) is None else value,
        HELP.get(title, HELP[BLOCKS]),
        is_number=True,
    )


def _block_column(number: int, blocks: Mapping[int, list[BlockStats]]) -> Column[Node]:
    @cache
    def share(node: Node) -> float | None:
        stats = [blocks[weight][number] for weight in node.weights if weight in blocks]
        return sum(each.empty_blocks for each in stats) / sum(each.blocks for each in stats) if stats else None

    column = _figure_column(str(STANDARD_BLOCKS[number]), share, lambda value: f"{value * 100:.0f}", 5)
    return replace(column, fill=lambda node: theme.mixed(theme.current().base, theme.ZEROS, share(node) or 0))
