"""Reading CSV and xlsx tables as typed frames, and joining one to a layer by id."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from geoclust.errors import GeoclustError, warn
from geoclust.inputs import frames, numbers
from geoclust.inputs.columns import find_column_name_ignoring_case
from geoclust.inputs.readers.table_files import open_table
from geoclust.inputs.readers.table_layout import TableBody, TableRow
from geoclust.messages import Diagnostic, build_diagnostic

MAX_PREVIEW_LENGTH = 30  # characters of a skipped row that a warning shows


@dataclass(frozen=True)
class RawTable:
    """Unparsed cells, indexed by their row number in the file.

    `decimal` is the decimal mark that the file format implies, if any.
    """

    cells: pd.DataFrame
    decimal: str | None

    def to_typed_frame(self, decimal: str | None, text_column: str | None = None) -> pd.DataFrame:
        """Return the cells with numeric columns parsed, except `text_column`.

        A column whose decimal mark is ambiguous stays text.
        """
        texts = {name: numbers.normalize_cell_text(cells) for name, cells in self.cells.items()}
        decimal_marks = set().union(
            *(numbers.detect_decimal_marks(text) for text in texts.values())
        )
        if decimal is None and len(decimal_marks) < 2:
            decimal = decimal_marks.pop() if decimal_marks else self.decimal

        columns = {}
        for name, cells in self.cells.items():
            parsed = None
            if name != text_column:
                parsed = _parse_numeric_column(cells, texts[name], decimal)
            columns[name] = _mask_blanks_and_infer_dtype(cells) if parsed is None else parsed
        return pd.DataFrame(columns)


def _parse_numeric_column(
    cells: pd.Series, text: pd.Series, decimal: str | None
) -> pd.Series | None:
    """Return `cells` as numbers, or None if one is not a number or is a zero-padded code.

    `text` is `normalize_cell_text(cells)`.
    """
    if text.str.match("0[0-9]+$").any():
        return None
    # Only text cells need parsing: a workbook's numeric cells already hold numbers.
    is_text = cells.map(lambda cell: isinstance(cell, str)).astype(bool)
    parsed = numbers.parse_numbers(text[is_text], decimal)
    if parsed is None or is_text.all():
        return parsed
    numeric_cells = cells[~is_text].infer_objects()
    if not pd.api.types.is_numeric_dtype(numeric_cells):
        return None
    parts = [part for part in (numeric_cells, parsed.dropna()) if len(part)]
    return pd.concat(parts).reindex(cells.index)


def _mask_blanks_and_infer_dtype(cells: pd.Series) -> pd.Series:
    is_blank = cells.astype("string").str.strip().fillna("") == ""
    return cells.mask(is_blank).infer_objects()


def read_table(
    path: Path,
    id_column: str | None,
    encoding: str | None,
    sheet: str | None,
    unit_ids: Collection[str] = (),
) -> RawTable:
    """Read the data rows of a table, and warn of each other row below its header.

    `unit_ids` are the ids of the layer that the table is joined to. Their rows are never skipped.
    """
    stream = open_table(path, id_column, encoding, sheet)
    column_names = [" ".join(numbers.to_canonical_text(cell).split()) for cell in stream.header]
    id_index = None
    if (
        id_column is not None
        and (id_name := find_column_name_ignoring_case(id_column, column_names)) is not None
    ):
        id_index = column_names.index(id_name)
        column_names[id_index] = id_column
    rows = [row for row in stream.rows if row.cells != stream.header]
    body = TableBody(path.name, rows, len(column_names), id_index, unit_ids)
    skipped_rows = body.classify_non_data_rows()
    if skipped_rows:
        descriptions = [
            _describe_skipped_row(rows[index], kind) for index, kind in skipped_rows.items()
        ]
        warn("rows_skipped", file=path.name, rows=descriptions)
    rows = [row for index, row in enumerate(rows) if index not in skipped_rows]
    for row in rows:
        stream.validate_row_width(row)
    return RawTable(_build_cell_frame(rows, column_names), stream.decimal)


def _describe_skipped_row(row: TableRow, kind: Diagnostic) -> Diagnostic:
    text = row.nonempty_texts[0][:MAX_PREVIEW_LENGTH]
    return build_diagnostic("skipped_row", row=row.number, text=text, kind=kind)


def _build_cell_frame(rows: list[TableRow], column_names: list[str]) -> pd.DataFrame:
    """Return the cells by row number, without the columns that have no name and no value."""
    padding = [""] * len(column_names)
    body = [[*row.cells, *padding][: len(column_names)] for row in rows]
    cells = pd.DataFrame(body, [row.number for row in rows], column_names, dtype=object)
    is_used = [
        bool(name) or (cells.iloc[:, index] != "").any() for index, name in enumerate(column_names)
    ]
    return frames.deduplicate_column_names(cells.loc[:, is_used])


def join_table_by_id(
    frame: pd.DataFrame, unit_ids: pd.Index, table: RawTable | pd.DataFrame, decimal: str | None
) -> pd.DataFrame:
    """Return the left join of `frame` with `table`, on the column named `unit_ids.name`.

    `unit_ids` holds the id of each row of `frame`.
    """
    cells = table.cells if isinstance(table, RawTable) else frames.deduplicate_column_names(table)
    id_candidates = [name for name in cells if name.casefold() == str(unit_ids.name).casefold()]
    if not id_candidates:
        raise GeoclustError("join_id_column_not_found", column=unit_ids.name)
    id_column = unit_ids.name if unit_ids.name in id_candidates else id_candidates[0]
    table_keys = frames.to_id_keys(cells[id_column])
    unit_rows = frames.find_id_indices(table_keys, unit_ids)
    is_matched = unit_rows >= 0
    if not is_matched.any():
        raise GeoclustError(
            "join_ids_disjoint", column=unit_ids.name, table_ids=table_keys, layer_ids=unit_ids
        )
    if len(duplicates := frames.find_duplicates(unit_ids[unit_rows[is_matched]])):
        raise GeoclustError("join_ids_duplicated", ids=duplicates)
    if not is_matched.all():
        warn("join_rows_unmatched", ids=table_keys[~is_matched])
    if (is_unit_unmatched := ~np.isin(np.arange(len(frame)), unit_rows)).any():
        warn("join_units_unmatched", units=unit_ids[is_unit_unmatched])

    # Infer dtypes after matching, so that a row of totals or measurement units cannot affect them.
    cells = cells[is_matched].drop(columns=id_column)
    if isinstance(table, RawTable):
        joined = RawTable(cells, table.decimal).to_typed_frame(decimal)
    else:
        joined = cells
    nullable_dtypes = {name: "Int64" for name, dtype in joined.dtypes.items() if dtype.kind == "i"}
    joined = joined.astype(nullable_dtypes)
    joined = joined.set_axis(unit_rows[is_matched]).reindex(range(len(frame)))
    for name in joined.columns.intersection(frame.columns):
        new_name = frames.make_unique_name(name, [*frame.columns, *joined.columns])
        if frame[name].dtype.name == "geometry":
            joined = joined.rename(columns={name: new_name})
            warn("join_renamed_table_column", column=name, new_name=new_name)
        else:
            frame = frame.rename(columns={name: new_name})
            warn("join_renamed_layer_column", column=name, new_name=new_name)
    return pd.concat([frame, joined.set_axis(frame.index)], axis=1)
