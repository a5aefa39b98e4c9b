"""CSV and xlsx tables, written so that spreadsheets never evaluate user text as a formula."""

import codecs
import os
import re
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import pandas as pd

from geoclust.errors import GeoclustError, warn
from geoclust.export.files.verification import IncompleteWriteError, write_and_verify_checksum
from geoclust.inputs.frames import make_unique_name
from geoclust.results.data import ResultData
from geoclust.units.cells import COLUMN_FIELD, ROW_FIELD

MAX_SHEET_ROWS = 1_048_575
CSV_CHUNK_ROWS = 100_000
_SHEET_END = b"</worksheet>"
# Spreadsheets can trim whitespace and control characters before they look for a formula prefix.
_FORMULA = re.compile(r"[\t\r]|[\s\x00-\x1f\u200b\ufeff]*[=+\-@]")
_SIGNED_NUMBER = re.compile(r" *[+\-][0-9.,]+")


def build_unit_assignment_table(result: ResultData) -> pd.DataFrame:
    """Return each unit's id (or row), region number, region name and other result columns."""
    units = result.units.reset_index(drop=True)
    if result.run.grid is not None:
        id_columns = units[[ROW_FIELD, COLUMN_FIELD]]
    elif result.input_columns.ids is not None:
        id_columns = result.input_columns.ids
    else:
        id_columns = pd.Series(units.index + 1, name="row")
    table = pd.concat([id_columns, units[result.run.added_columns]], axis=1)
    names = units["region"].map(result.regions.set_index("region")["name"])
    name_index = table.columns.get_loc("region") + 1
    table.insert(name_index, make_unique_name("region_name", table.columns), names)
    return table


def write_csv_or_xlsx(table: pd.DataFrame, path: Path) -> None:
    chunks = [_encode_workbook(table)] if path.suffix == ".xlsx" else _encode_csv(table)
    write_and_verify_checksum(path, chunks)


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell):
        warn("csv_formulas_escaped")
        return f"'{cell}"
    return cell


def _encode_csv(table: pd.DataFrame) -> Iterator[bytes]:
    text_columns = [name for name, dtype in table.dtypes.items() if dtype.kind in "OU"]
    escaped = table.assign(**{name: table[name].map(_escape_formula) for name in text_columns})
    escaped = escaped.rename(columns=_escape_formula)
    yield codecs.BOM_UTF8
    for start in range(0, max(len(escaped), 1), CSV_CHUNK_ROWS):
        chunk = escaped.iloc[start : start + CSV_CHUNK_ROWS]
        # With CRLF as the terminator, a cell that contains either character is quoted.
        yield chunk.to_csv(index=False, header=start == 0, lineterminator="\r\n").encode()


def _encode_workbook(table: pd.DataFrame) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(table) > MAX_SHEET_ROWS:
        raise GeoclustError("worksheet_row_limit", count=len(table), limit=MAX_SHEET_ROWS)
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("geoclust")

    def to_cell(value: object) -> object:
        if isinstance(value, str) or (isinstance(value, int) and abs(value) >= 10**15):
            text_cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", str(value)))
            text_cell.data_type = "s"  # also for long integers, which Excel rounds to 15 digits
            return text_cell
        return value

    for row in [table.columns, *table.astype(object).where(table.notna(), None).to_numpy()]:
        sheet.append([to_cell(value) for value in row])
    buffer = BytesIO()
    workbook.save(buffer)
    # openpyxl streams the sheet through a temporary file, which can be truncated too.
    with ZipFile(buffer) as archive, archive.open(sheet.path.lstrip("/")) as sheet_xml:
        sheet_xml.seek(-len(_SHEET_END), os.SEEK_END)
        if sheet_xml.read() != _SHEET_END:
            raise IncompleteWriteError("the worksheet was truncated in the temporary directory")
    return buffer.getvalue()
