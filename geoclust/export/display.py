"""Line and table blocks, and their rendering for a terminal, as plain text or as HTML."""

import html
import io
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import pandas as pd
from rich import box, table
from rich.console import Console
from rich.text import Text

NON_TTY_WIDTH = 1000  # characters; keeps each rule on one line in a file or pipe


@dataclass(frozen=True)
class LineBlock:
    text: str
    bold: bool = False
    starts_section: bool = False


@dataclass(frozen=True)
class TableBlock:
    frame: pd.DataFrame
    max_rows: int = 40
    colors: list[str] | None = None  # one swatch per row, shown only in HTML

    @property
    def formatted_rows(self) -> list[list[str]]:
        rows = self.frame.head(self.max_rows).itertuples(index=False)
        return [[format_display_value(value) for value in row] for row in rows]

    @property
    def alignments(self) -> list[Literal["left", "right"]]:
        return ["right" if dtype.kind in "iuf" else "left" for dtype in self.frame.dtypes]

    @property
    def footer(self) -> str:
        n_hidden_rows = len(self.frame) - self.max_rows
        return f"... and {n_hidden_rows:,} more" if n_hidden_rows > 0 else ""


Block = LineBlock | TableBlock


def format_display_value(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "".join(character if character.isprintable() else " " for character in str(value))


def print_blocks(blocks: Iterable[Block]) -> None:
    _print_to_console(blocks, Console(width=None if sys.stdout.isatty() else NON_TTY_WIDTH))


def render_text(blocks: Iterable[Block]) -> str:
    buffer = io.StringIO()
    console = Console(file=buffer, width=NON_TTY_WIDTH, color_system=None, force_jupyter=False)
    _print_to_console(blocks, console)
    return buffer.getvalue().removesuffix("\n")


def _print_to_console(blocks: Iterable[Block], console: Console) -> None:
    """Print `blocks`. Strings are wrapped in `Text` so that rich never parses them as markup."""
    for block in blocks:
        if isinstance(block, LineBlock):
            style = "bold" if block.bold else ""
            console.print(Text("\n" * block.starts_section + block.text, style))
            continue
        rich_table = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for name, alignment in zip(block.frame.columns, block.alignments, strict=True):
            rich_table.add_column(Text(name), justify=alignment, overflow="fold")
        for row in block.formatted_rows:
            rich_table.add_row(*map(Text, row))
        console.print()
        console.print(rich_table)
        if block.footer:
            console.print(Text(block.footer))


def render_html(blocks: Iterable[Block]) -> str:
    elements = [
        _render_line_html(block) if isinstance(block, LineBlock) else _render_table_html(block)
        for block in blocks
    ]
    # These classes stop MathJax from parsing a $ in a column name as a math delimiter.
    return f"<div class='tex2jax_ignore mathjax_ignore'>{''.join(elements)}</div>"


def _render_line_html(line: LineBlock) -> str:
    margin = "1em" if line.starts_section else "0"
    font_weight = "bold" if line.bold else "normal"
    return (
        f"<div style='margin-top:{margin};font-weight:{font_weight}'>{html.escape(line.text)}</div>"
    )


def _render_table_html(block: TableBlock) -> str:
    def render_row(tag: str, texts: Iterable[str], color: str | None) -> str:
        cells = [
            f"<{tag} style='padding:.2em .5em;text-align:{alignment}'>{html.escape(text)}</{tag}>"
            for text, alignment in zip(texts, block.alignments, strict=True)
        ]
        if block.colors is not None:
            swatch = f"<span style='color:{html.escape(color)}'>&#9632;</span>" if color else ""
            cells.insert(0, f"<{tag}>{swatch}</{tag}>")
        return f"<tr>{''.join(cells)}</tr>"

    rows = [
        render_row("td", texts, block.colors[index] if block.colors else None)
        for index, texts in enumerate(block.formatted_rows)
    ]
    return (
        f"<table style='margin:1em 0'><thead>{render_row('th', block.frame, None)}</thead>"
        f"<tbody>{''.join(rows)}</tbody></table>{block.footer}"
    )
