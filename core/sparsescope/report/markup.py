"""The pieces of a page. Every text that goes through here is escaped."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

from sparsescope.charts.canvas import Chart, Ink, encoded
from sparsescope.text import printable

MOST_ROWS = 1000
_MOST_OPEN_ROWS = 12
_STYLE = """
body { font: 14px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1120px; margin: 2em auto;
       padding: 0 1em }
h1, figcaption { overflow-wrap: anywhere }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d5d9e0 }
table { border-collapse: collapse; margin: .6em 0 }
th, td { text-align: left; padding: 3px 12px 3px 0; border-bottom: 1px solid #eceef2; vertical-align: top }
td { overflow-wrap: break-word; max-width: 44em }
summary { cursor: pointer; color: #1d66c9; margin: .5em 0 }
img { max-width: 100%; vertical-align: top }
figure { display: inline-block; width: 208px; margin: 0 14px 14px 0; vertical-align: top; font-size: 12px }
figure img { width: 206px; height: 160px; image-rendering: pixelated; border: 1px solid #c4c9d2 }
.tile { display: inline-block; margin: 0 10px 10px 0; padding: 8px 16px; background: #f1f2f5; vertical-align: top }
.tile b { display: block; font-size: 20px }
.good { color: #0c7a58 } .warning { color: #a35f00 } .bad { color: #c22f3e }
"""
# Even if a name were to escape its quoting, the page could run nothing and fetch nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(title: str, parts: Iterable[str]) -> str:
    name = escape(printable(title))
    head = (
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{name}</title><style>{_STYLE}</style><h1>{name}</h1>",
    )
    return "\n".join([*head, *parts, "</html>"])


def heading(text: str, level: int = 2) -> str:
    return f"<h{level}>{escape(text)}</h{level}>"


def sentence(text: str, tone: str = "") -> str:
    return f'<p class="{tone}">{escape(text[:1].upper() + text[1:])}.</p>'


def tile(figure: str, caption: str) -> str:
    return f'<div class="tile"><b>{escape(figure)}</b>{escape(caption)}</div>'


def folded(label: str, content: str) -> str:
    return f"<details><summary>{escape(label)}</summary>{content}</details>"


def image(png: bytes, description: str, width: int) -> str:
    source = base64.b64encode(png).decode()
    return f'<img alt="{escape(description)}" width="{width}" src="data:image/png;base64,{source}">'


def figure(picture: str, caption: str) -> str:
    return f"<figure>{picture}<figcaption>{escape(caption)}</figcaption></figure>"


def chart(drawing: Chart, description: str, width: int, height: int) -> str:
    return image(encoded(drawing, width, height, Ink(), "png"), description, width)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], total: int = 0) -> str:
    """A long one is folded. `total` counts rows that were not made at all."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>\n" if cells else ""

    if not rows:
        return "<p>None.</p>"
    total = max(total, len(rows))
    whole = f"<table>{line('th', header)}{''.join(line('td', row) for row in rows[:MOST_ROWS])}</table>"
    whole += f"<p>And {total - MOST_ROWS:,} more.</p>" if total > MOST_ROWS else ""
    return folded(f"A table of {total:,} rows", whole) if total > _MOST_OPEN_ROWS else whole


def headed_table(rows: Sequence[Sequence[str]]) -> str:
    return table(rows[0], rows[1:])
