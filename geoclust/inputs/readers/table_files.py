"""Streaming the header and the rows of a delimited text file or a workbook."""

import codecs
import csv
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from geoclust.errors import GeoclustError
from geoclust.inputs.columns import Formula
from geoclust.inputs.readers.table_layout import RowCells, TableRow, find_header_index, has_content
from geoclust.inputs.readers.vector_files import normalize_encoding_name

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
MAX_HEADER_ROW = 50  # the last row that is searched for the header
DELIMITERS = "\t;|,"
CHUNK_SIZE = 2**20  # characters decoded at once when an encoding is tested


@dataclass(frozen=True)
class TableStream:
    """A table's header, and the non-empty rows below it. `delimiter` is None for a workbook."""

    file_name: str
    header: RowCells
    rows: Iterator[TableRow]
    delimiter: str | None

    @property
    def decimal(self) -> str | None:
        """The decimal mark that the delimiter implies, if any."""
        return "." if self.delimiter == "," else None

    def validate_row_width(self, row: TableRow) -> None:
        """Raise if a line has more values than the header, which shifts them to other columns."""
        if self.delimiter and has_content(row.cells[len(self.header) :]):
            raise GeoclustError(
                "row_wider_than_header",
                file=self.file_name,
                row=row.number,
                cell_count=len(row.cells),
                column_count=len(self.header),
            )


def open_table(
    path: Path, id_column: str | None, encoding: str | None, sheet: str | None
) -> TableStream:
    """Find the header of the table in `path`, and stream the rows below it."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise GeoclustError("table_format_unsupported", file=path.name)
    try:
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            stream = _open_workbook(path, id_column, sheet)
        else:
            stream = _open_delimited_text(path, id_column, _select_encoding(path, encoding))
    except (OSError, csv.Error) as error:
        raise GeoclustError("table_unreadable", file=path.name, cause=error) from error
    if stream is not None:
        return stream
    if id_column is None or not path.stat().st_size:
        raise GeoclustError("table_empty", file=path.name)
    raise GeoclustError("header_not_found", file=path.name, column=id_column, limit=MAX_HEADER_ROW)


def _select_encoding(path: Path, encoding: str | None) -> str:
    """Return the encoding that a byte order mark declares, else UTF-8, else `encoding`.

    UTF-8 precedes `encoding`, which may have been given for a shapefile.
    """
    with path.open("rb") as file:
        is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    candidates = ["utf-16" if is_utf16 else "utf-8-sig"]
    if encoding:
        candidates.append(normalize_encoding_name(encoding))
    for candidate in candidates:
        if _is_decodable_without_nul_header(path, candidate):
            return candidate
    raise GeoclustError("table_not_decodable", file=path.name, encoding=encoding or "UTF-8")


def _is_decodable_without_nul_header(path: Path, encoding: str) -> bool:
    try:
        with path.open(encoding=encoding) as file:
            first_line = file.readline()
            while file.read(CHUNK_SIZE):
                pass
    except UnicodeError:
        return False
    return "\0" not in first_line  # UTF-16 with no byte order mark also decodes as UTF-8


def _iter_lines(path: Path, encoding: str) -> Iterator[str]:
    with path.open(encoding=encoding) as file:
        for line in file:
            yield line.lstrip("\ufeff").replace("\0", "")  # fixed-width exports pad with NUL


def _open_delimited_text(path: Path, id_column: str | None, encoding: str) -> TableStream | None:
    """Return a stream with the best delimiter that yields a header, or None if none does."""
    # A cell may hold an entire WKT geometry. The limit is a C long.
    max_field_size = min(path.stat().st_size, 2**31 - 1)
    csv.field_size_limit(max(csv.field_size_limit(), max_field_size))
    lines = list(islice(_iter_lines(path, encoding), MAX_HEADER_ROW))
    samples = {
        delimiter: [
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines
        ]
        for delimiter in DELIMITERS
    }
    for delimiter in sorted(
        samples, key=lambda candidate: -_count_rows_of_modal_width(samples[candidate])
    ):
        header_index = find_header_index(samples[delimiter], id_column)
        if header_index is not None:
            rows = _iter_delimited_rows(path, encoding, delimiter, header_index)
            return TableStream(path.name, next(rows).cells, rows, delimiter)
    return None


def _count_rows_of_modal_width(rows: list[list[str]]) -> int:
    """Return how many rows have the most frequent number of cells above 1."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _iter_delimited_rows(
    path: Path, encoding: str, delimiter: str, skip_count: int
) -> Iterator[TableRow]:
    lines = islice(_iter_lines(path, encoding), skip_count, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for number, cells in enumerate(reader, skip_count + 1):
            if has_content(cells):
                yield TableRow(number, cells)
    except csv.Error as error:
        line = skip_count + reader.line_num
        raise GeoclustError("quote_unbalanced", file=path.name, line=line, cause=error) from error


def _open_workbook(path: Path, id_column: str | None, sheet: str | None) -> TableStream | None:
    """Return a stream of the only sheet that has a header, or None if no sheet has one."""
    try:
        sheets = _read_sheets(path, sheet)
    except GeoclustError:
        raise
    except Exception as error:  # openpyxl has no error class of its own
        raise GeoclustError("workbook_unreadable", file=path.name, cause=error) from error
    header_indices = {
        name: index
        for name, rows in sheets.items()
        if (index := find_header_index(rows[:MAX_HEADER_ROW], id_column)) is not None
    }
    if not header_indices:
        return None
    if len(header_indices) > 1:
        raise GeoclustError("sheet_ambiguous", file=path.name, sheets=list(header_indices))
    name, index = header_indices.popitem()
    numbered_rows = enumerate(sheets[name][index:], index + 1)
    rows = (TableRow(number, cells) for number, cells in numbered_rows if has_content(cells))
    return TableStream(path.name, next(rows).cells, rows, None)


def _read_sheets(path: Path, sheet: str | None) -> dict[str, list[RowCells]]:
    """Read the cells of `sheet`, or else of every sheet that is not hidden."""
    from openpyxl import load_workbook

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and other unsupported features
        value_workbook = load_workbook(file, read_only=True, data_only=True)
        formula_workbook = load_workbook(file, read_only=True)
        if sheet is not None and sheet not in value_workbook.sheetnames:
            raise GeoclustError(
                "sheet_not_found", file=path.name, sheet=sheet, sheets=value_workbook.sheetnames
            )
        visible_names = [
            worksheet.title
            for worksheet in value_workbook.worksheets
            if worksheet.sheet_state == "visible"
        ]
        sheet_names = [sheet] if sheet else visible_names
        return {
            name: _read_sheet_cells(value_workbook[name], formula_workbook[name])
            for name in sheet_names
        }


def _read_sheet_cells(
    value_sheet: "ReadOnlyWorksheet", formula_sheet: "ReadOnlyWorksheet"
) -> list[RowCells]:
    """Read the columns that have a value. Memory is independent of formatted empty cells."""
    from openpyxl.cell.read_only import EMPTY_CELL

    value_sheet.reset_dimensions()  # some programs store incorrect dimensions
    formula_sheet.reset_dimensions()
    rows: list[dict[int, object]] = []
    empty_cells: dict[int, list[int]] = {}  # column indices by row index
    for row_index, cells in enumerate(value_sheet.iter_rows()):
        rows.append({})
        for index, cell in enumerate(cells):
            if cell is EMPTY_CELL or cell.data_type == "e":
                continue
            if cell.value is not None:
                rows[-1][index] = cell.value
            elif cell.data_type == "n":  # a formula that gave empty text has another type
                empty_cells.setdefault(row_index, []).append(index)
    formula_rows = formula_sheet.iter_rows(values_only=True) if empty_cells else ()
    for row_index, formulas in enumerate(formula_rows):
        for index in empty_cells.get(row_index, ()):
            if (formula := formulas[index]) is not None:
                rows[row_index][index] = Formula(getattr(formula, "text", formula))
    column_indices = sorted(set().union(*rows))
    return [[row.get(index, "") for index in column_indices] if row else [] for row in rows]
