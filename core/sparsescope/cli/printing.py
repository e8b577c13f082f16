"""Tables and JSON, for every command."""

import json
import math
from collections.abc import Sequence
from typing import Any


def print_table(rows: Sequence[Sequence[str]], indent: str = "  ") -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)
    print("\n".join(f"{indent}{line}".rstrip() for line in lines))


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, allow_nan=False))


def finite(figure: float | None) -> float | None:
    """JSON has no NaN or infinity, so these become null."""
    return figure if figure is not None and math.isfinite(figure) else None
