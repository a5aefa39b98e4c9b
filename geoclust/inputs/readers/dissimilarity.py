"""Reading and validating a user-supplied dissimilarity matrix."""

from dataclasses import replace
from itertools import chain, islice
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from geoclust.compute import make_batch_slices
from geoclust.errors import GeoclustError
from geoclust.inputs import frames, numbers
from geoclust.inputs.layer import Layer
from geoclust.inputs.readers.table_files import TableStream, open_table
from geoclust.inputs.readers.table_layout import TableRow
from geoclust.inputs.readers.vector_files import validate_input_path
from geoclust.messages import Diagnostic, build_diagnostic
from geoclust.type_aliases import FilePath, Table

MAX_UNITS = 10_000
TILE_SIZE = 256  # rows and columns that the symmetry check compares at once
SAMPLE_ROW_COUNT = 10  # rows from which the label column and the decimal mark are inferred
RELATIVE_TOLERANCE = 1e-6  # rounding error allowed, as a fraction of the largest distance


def check_dissimilarity_unit_limit(n_units: int) -> None:
    if n_units > MAX_UNITS:
        raise GeoclustError("dissimilarity_too_large", unit_count=n_units, limit=MAX_UNITS)


def load_dissimilarity_matrix(
    layer: Layer, included_mask: np.ndarray, source: FilePath | Table
) -> np.ndarray:
    """Return the validated matrix of `source` between the units in `included_mask`.

    A labeled table is matched to the units by id, and an unlabeled one by row order.
    """
    check_dissimilarity_unit_limit(int(included_mask.sum()))
    table: Table
    if isinstance(source, str | PathLike):
        table = _read_matrix_file(validate_input_path(source), layer)
    else:
        table = source
    n_units = len(included_mask)
    unit_names = layer.unit_names[included_mask]
    if not isinstance(table, pd.DataFrame):
        matrix = np.asarray(table)
        _validate_shape_and_dtype(matrix, n_units)
        if not included_mask.all():
            matrix = matrix[np.ix_(included_mask, included_mask)]
        return validate_dissimilarity_matrix(matrix, unit_names)
    is_unlabeled = table.index.equals(pd.RangeIndex(n_units)) and table.columns.equals(table.index)
    if is_unlabeled and not layer.unit_names.isin(table.index).all():
        return load_dissimilarity_matrix(layer, included_mask, table.to_numpy())
    rows = _match_axis_labels(unit_names, table.index, "row")
    columns = _match_axis_labels(unit_names, table.columns, "column")
    if not all(dtype.kind in "iuf" for dtype in table.dtypes):
        table = table.apply(pd.to_numeric, errors="coerce")
    matrix = table.to_numpy(float, na_value=np.nan)[np.ix_(rows, columns)]
    return validate_dissimilarity_matrix(matrix, unit_names)


def _read_matrix_file(path: Path, layer: Layer) -> pd.DataFrame | np.ndarray:
    if path.suffix.lower() != ".npy":
        return _read_labeled_matrix(open_table(path, None, layer.encoding, None), layer)
    try:
        return np.load(path, allow_pickle=False)
    except (ValueError, OSError, EOFError) as error:
        raise GeoclustError("array_unreadable", file=path.name, cause=error) from error


def _read_labeled_matrix(stream: TableStream, layer: Layer) -> pd.DataFrame:
    """Return the values of `stream` as floats, indexed by their row and column labels.

    Rows are converted one at a time, because the text of all cells may not fit in memory. As in a
    join, the ids select the data rows: totals and notes match no unit id.
    """
    sample = list(islice(stream.rows, SAMPLE_ROW_COUNT))
    if not sample:
        raise GeoclustError("dissimilarity_without_rows", file=stream.file_name)
    if len(sample[0].cells) == len(stream.header) + 1 and str(sample[0].cells[-1]).strip():
        stream = replace(stream, header=["", *stream.header])  # R omits the corner cell
    header = pd.Index(stream.header, dtype=object)
    label_index = _find_label_column_index(header, sample, layer.unit_names)
    header_keys = frames.to_id_keys(header)
    value_indices = [index for index, key in enumerate(header_keys) if key and index != label_index]
    decimal = layer.decimal or _infer_decimal_mark(stream, sample, value_indices)
    unit_keys = set(frames.to_id_keys(layer.unit_names))
    padding = [""] * len(header)
    labels = []
    values = []
    for row in chain(sample, stream.rows):
        cells = [*row.cells, *padding]
        row_values = numbers.coerce_floats([cells[index] for index in value_indices], decimal)
        if row.get_text(label_index) in unit_keys or np.isfinite(row_values).all():
            stream.validate_row_width(row)  # a note may contain the delimiter
        labels.append(cells[label_index])
        values.append(row_values)
    row_labels = pd.Index(labels, dtype=object)
    return pd.DataFrame(np.array(values), row_labels, header[value_indices], copy=False)


def _find_label_column_index(header: pd.Index, sample: list[TableRow], unit_ids: pd.Index) -> int:
    """Return the index of the row-label column: the first, unless another holds more ids."""
    unit_keys = set(frames.to_id_keys(unit_ids))
    header_keys = frames.to_id_keys(header)
    candidates = [0, *(index for index, key in enumerate(header_keys) if key not in unit_keys)]
    if header_keys[0] not in unit_keys and len(candidates) > len(header) / 2:
        return 0  # the other candidates hold distances, which may equal ids by chance
    return max(
        candidates, key=lambda index: len({row.get_text(index) for row in sample} & unit_keys)
    )


def _infer_decimal_mark(
    stream: TableStream, sample: list[TableRow], value_indices: list[int]
) -> str:
    if stream.delimiter is None:
        return "."
    cells = [row.get_text(index) for row in sample for index in value_indices]
    text = numbers.normalize_cell_text(pd.Series(cells))
    text = text[numbers.is_plain_number(text)]
    if len(decimal_marks := numbers.detect_decimal_marks(text)) == 1:
        return decimal_marks.pop()
    ambiguous_values = text[text.str.contains("[.,]")].tolist()
    if stream.decimal is None and ambiguous_values:
        raise GeoclustError(
            "decimal_mark_ambiguous", file=stream.file_name, value=ambiguous_values[0]
        )
    return "."


def _match_axis_labels(unit_names: pd.Index, labels: pd.Index, axis: str) -> np.ndarray:
    """Return the index in `labels` of each of `unit_names`. Errors cite `axis`."""
    keys = frames.to_id_keys(labels)
    distinct_indices = np.flatnonzero((keys != "") & ~keys.duplicated())
    match_indices = frames.find_id_indices(unit_names, labels[distinct_indices])
    matched_keys = keys[distinct_indices[match_indices[match_indices >= 0]]]
    if len(duplicates := frames.find_duplicates(keys[keys.isin(matched_keys)])):
        raise GeoclustError("dissimilarity_ids_duplicated", axis=axis, ids=duplicates)
    if (match_indices < 0).any():
        raise GeoclustError(
            "dissimilarity_ids_missing",
            axis=axis,
            units=unit_names[match_indices < 0],
            labels=labels,
        )
    return distinct_indices[match_indices]


def _validate_shape_and_dtype(matrix: np.ndarray, n_units: int) -> None:
    if matrix.shape != (n_units, n_units) or matrix.dtype.kind not in "iuf":
        raise GeoclustError(
            "dissimilarity_malformed", unit_count=n_units, shape=matrix.shape, dtype=matrix.dtype
        )


def validate_dissimilarity_matrix(matrix: np.ndarray, unit_names: pd.Index) -> np.ndarray:
    """Return `matrix` as C-contiguous float64, or raise if it is not a dissimilarity matrix.

    It must have a row and a column for each of `unit_names`, and be finite, non-negative, not all
    zero, symmetric and zero on the diagonal.
    """
    check_dissimilarity_unit_limit(len(unit_names))
    _validate_shape_and_dtype(matrix, len(unit_names))
    matrix = np.ascontiguousarray(matrix, float)

    def describe_cell(row: int, column: int) -> Diagnostic:
        id_name = unit_names.name or "index"
        source, target = unit_names[row], unit_names[column]
        return build_diagnostic("dissimilarity_cell", id_name=id_name, source=source, target=target)

    min_value, max_value = matrix.min(), matrix.max()
    if not np.isfinite(min_value + max_value):
        cell = describe_cell(*np.argwhere(~np.isfinite(matrix))[0])
        raise GeoclustError("dissimilarity_not_finite", cell=cell)
    if min_value < 0:
        cell = describe_cell(*divmod(int(matrix.argmin()), len(matrix)))
        raise GeoclustError("dissimilarity_negative", cell=cell, value=min_value)
    if max_value == 0:
        raise GeoclustError("dissimilarity_all_zero")
    if (diagonal := matrix.diagonal()).max() > RELATIVE_TOLERANCE * max_value:
        index = int(diagonal.argmax())
        cell = describe_cell(index, index)
        raise GeoclustError("dissimilarity_diagonal_nonzero", cell=cell, value=diagonal[index])
    if indices := _find_asymmetric_entry(matrix, RELATIVE_TOLERANCE * max_value):
        cell = describe_cell(*indices)
        value, reverse = matrix[indices], matrix.T[indices]
        raise GeoclustError("dissimilarity_asymmetric", cell=cell, value=value, reverse=reverse)
    return matrix


def _find_asymmetric_entry(matrix: np.ndarray, tolerance: float) -> tuple[int, int] | None:
    """Return the (row, column) of an entry whose asymmetry exceeds `tolerance`, or None.

    The comparison is tiled, because a full transpose causes cache misses.
    """
    for rows in make_batch_slices(len(matrix), TILE_SIZE):
        for columns in make_batch_slices(rows.stop, TILE_SIZE):
            differences = np.abs(matrix[rows, columns] - matrix[columns, rows].T)
            if differences.max() > tolerance:
                row, column = np.unravel_index(differences.argmax(), differences.shape)
                return rows.start + row, columns.start + column
    return None
