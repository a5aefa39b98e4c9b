"""Finding a table's header, and its rows that are not data: measurement units, totals and notes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from geoclust.errors import GeoclustError
from geoclust.inputs import numbers
from geoclust.messages import Diagnostic, build_diagnostic

RowCells = Sequence[object]

SAMPLE_SIZE = 200  # rows from which a column is inferred to be numeric
MIN_SUMMED_ROWS = 3  # data rows required to identify a total row by its values alone
_NUMBER_PREFIX = re.compile(r"[<>~$€£(+\-\u2212\s]*[.,]?\d")
_MEASUREMENT_UNIT = re.compile(
    r"\[.*\]|\(\D.*\)|units?:?|%|°.?|deg\w*|dd|1/\w+|"
    r"(?:[mck]?m|ft|in|mi|ha|[mk]?g|l|s|h|d|days?|years?|cfs|masl)\^?[23²³]?(?:/\w+)*",
    re.IGNORECASE,
)
_NOTE_PREFIX = re.compile(
    r"(?:sources?|notes?|quelle|fuente|fonte)\s*:|[#*]+\s|```|©", re.IGNORECASE
)
_TOTAL_WORDS = r"(?:grand |sub-? ?)?total(?:s|e|es)?|totaal|gesamt|insgesamt|summe|итого|合[计計]"
_TOTAL_LABEL = re.compile(rf"(?:{_TOTAL_WORDS})\s*:?", re.IGNORECASE)
_AGGREGATE_LABEL = re.compile(
    rf"\b(?:{_TOTAL_WORDS}|sum|suma|somme|all|overall|mean|average|avg|median|"
    r"min|minimum|max|maximum)\b",
    re.IGNORECASE,
)


class TableRow(NamedTuple):
    number: int  # in the file, from 1
    cells: RowCells

    def get_text(self, index: int) -> str:
        return str(self.cells[index]).strip() if index < len(self.cells) else ""

    @property
    def nonempty_texts(self) -> list[str]:
        """The non-empty cells."""
        return _get_nonempty_texts(self.cells)


def has_content(cells: RowCells) -> bool:
    return any(str(cell).strip() for cell in cells)


def _get_nonempty_texts(cells: RowCells) -> list[str]:
    return [text for cell in cells if (text := str(cell).strip())]


def _has_number_prefix(text: str) -> bool:
    return bool(_NUMBER_PREFIX.match(text))


def _is_missing(text: str) -> bool:
    return text.lower() in numbers.NA_STRINGS


def find_header_index(rows: Sequence[RowCells], id_column: str | None) -> int | None:
    """Return the index of the header in `rows`, or None if there is none.

    It is the row with the most values that contains `id_column`, or else the first full row.
    """
    texts = [_get_nonempty_texts(cells) for cells in rows]
    if id_column is not None:
        key = numbers.to_canonical_text(id_column).casefold()
        matches = [
            index
            for index, row in enumerate(texts)
            if any(numbers.to_canonical_text(text).casefold() == key for text in row)
        ]
        return max(matches, key=lambda index: len(texts[index]), default=None)

    # One name may be missing, as that of an index column is. A lone first cell is a title.
    texts = [[] if row and _NOTE_PREFIX.match(row[0]) and row[0] != "#" else row for row in texts]
    max_width = max(map(len, texts), default=0)
    full_row_indices = [
        index
        for index, row in enumerate(texts)
        if len(row) >= max(max_width - 1, 1) and (max_width == 1 or has_content(rows[index][1:]))
    ]
    if not full_row_indices:
        return None
    header_index = full_row_indices[0]
    for index in full_row_indices[1:]:
        if any(map(_has_number_prefix, texts[index])):
            return header_index
        # Above the first numbers, a row of names supersedes group names or a title.
        names = [
            text
            for text in texts[index]
            if not (_is_missing(text) or _MEASUREMENT_UNIT.fullmatch(text))
        ]
        follows_empty_row = not texts[index - 1]
        if len(names) + follows_empty_row > len(texts[header_index]):
            header_index = index
    return full_row_indices[0]


@dataclass(frozen=True)
class TableBody:
    """The rows below a header.

    `unit_ids` are the ids of the layer that the table is joined to, if any: their rows are data.
    """

    file_name: str
    rows: Sequence[TableRow]
    column_count: int
    id_index: int | None
    unit_ids: Collection[str] = ()

    def classify_non_data_rows(self) -> dict[int, Diagnostic]:
        """Return the kind of each non-data row, by its index in `rows`."""
        note = build_diagnostic("row_kind_note")
        kinds = {index: note for index, row in enumerate(self.rows) if self._is_comment(row)}
        indices = [index for index in range(len(self.rows)) if index not in kinds]
        while len(indices) > 1 and self._is_measurement_units_row(self.rows[indices[0]]):
            kinds[indices.pop(0)] = build_diagnostic("row_kind_units")
        # The year of 'Source: survey, 2020' may be in a numeric column.
        while len(indices) > 1 and self._has_trailing_citation(indices):
            kinds[indices.pop()] = note
        for _ in range(self._count_footnote_rows([self.rows[index] for index in indices])):
            kinds[indices.pop()] = note
        for offset in self._find_aggregate_row_indices([self.rows[index] for index in indices]):
            kinds[indices[offset]] = build_diagnostic("row_kind_aggregate")
        return {
            index: kind
            for index, kind in sorted(kinds.items())
            if self._get_id(self.rows[index]) not in self.unit_ids
        }

    @cached_property
    def _numeric_column_indices(self) -> list[int]:
        sample = self.rows[:SAMPLE_SIZE]

        def is_numeric_column(index: int) -> bool:
            texts = [text for row in sample if not _is_missing(text := row.get_text(index))]
            return 2 * sum(map(_has_number_prefix, texts)) >= len(texts) > 0

        return [
            index
            for index in range(self.column_count)
            if index != self.id_index and is_numeric_column(index)
        ]

    @cached_property
    def _text_column_indices(self) -> list[int]:
        return sorted(set(range(self.column_count)) - set(self._numeric_column_indices))

    def _get_id(self, row: TableRow) -> str:
        return "" if self.id_index is None else row.get_text(self.id_index)

    def _get_label(self, row: TableRow) -> str:
        """Return the row's id, or else its first text."""
        if label := self._get_id(row):
            return label
        texts = (row.get_text(index) for index in [0, *self._text_column_indices])
        return next((text for text in texts if text and not _has_number_prefix(text)), "")

    def _has_numbers(self, row: TableRow) -> bool:
        return any(
            _has_number_prefix(row.get_text(index)) for index in self._numeric_column_indices
        )

    def _is_comment(self, row: TableRow) -> bool:
        return bool(_NOTE_PREFIX.match(row.get_text(0))) and not self._has_numbers(row)

    def _is_measurement_units_row(self, row: TableRow) -> bool:
        """Return whether `row` holds measurement units, such as 'mm', instead of values."""
        values = [row.get_text(index) for index in self._numeric_column_indices]
        other_values = [text for text in values if not _MEASUREMENT_UNIT.fullmatch(text)]
        if not values or any(map(_has_number_prefix, other_values)):
            return False
        if not other_values:
            return True
        labels = [row.get_text(index) for index in self._text_column_indices]
        is_unlabeled = all(
            _is_missing(text) or _MEASUREMENT_UNIT.fullmatch(text) for text in labels
        )
        has_units = any(text == "-" or not _is_missing(text) for text in values)
        return is_unlabeled and has_units

    def _count_footnote_rows(self, rows: Sequence[TableRow]) -> int:
        """Return the number of trailing prose rows. A unit with only missing values is not one."""
        start = len(rows)
        while start and not self._has_numbers(rows[start - 1]):
            start -= 1
        if start in (0, len(rows)):
            return 0
        max_words = max(
            len(text.split()) for row in rows[:start][-SAMPLE_SIZE:] for text in row.nonempty_texts
        )
        for index in range(start, len(rows)):
            previous_row, row = rows[index - 1], rows[index]
            word_count = len(row.nonempty_texts[0].split())
            follows_total = _TOTAL_LABEL.fullmatch(self._get_label(previous_row))
            follows_empty_row = row.number > previous_row.number + 1
            is_prose = word_count > max_words + (0 if follows_empty_row else 2)
            if follows_total or is_prose:
                return len(rows) - index
        return 0

    def _has_trailing_citation(self, row_indices: Sequence[int]) -> bool:
        """Return whether the last row in `indices` has a note prefix and the first has none.

        If both have one, it is part of the ids, as in '# 1'.
        """
        first, last = (self.rows[row_indices[end]].get_text(0) for end in (0, -1))
        return bool(_NOTE_PREFIX.match(last)) and not _NOTE_PREFIX.match(first)

    def _find_aggregate_row_indices(self, rows: Sequence[TableRow]) -> list[int]:
        """Return the indices in `rows` of totals and other statistics, by label and values."""
        labels = [self._get_label(row) for row in rows]
        candidates = [index for index, label in enumerate(labels) if _AGGREGATE_LABEL.search(label)]
        if len(rows) < 2:
            return []
        if not candidates:
            return [len(rows) - 1] if self._has_trailing_column_sums(rows) else []
        values = self._parse_numeric_cells(rows)
        is_data = np.ones(len(rows), bool)
        is_data[candidates] = False
        data_indices = np.flatnonzero(is_data)
        overall_statistics = _compute_column_statistics(values[is_data])
        label_counts = Counter(labels)
        aggregate_indices = []
        for previous_index, index in zip([-1, *candidates], candidates, strict=False):
            label = labels[index]
            group = values[previous_index + 1 : index]
            is_outside_data = is_data.any() and not data_indices[0] < index < data_indices[-1]
            statistics = [_compute_column_statistics(group)[:1]]  # the subtotals
            if is_outside_data:
                statistics.append(overall_statistics)
            if _is_statistics_row(values[index], np.vstack(statistics)):
                aggregate_indices.append(index)
            elif _TOTAL_LABEL.fullmatch(label) and label_counts[label] == 1:  # else a category
                if not (is_outside_data or self.unit_ids):
                    row_number = rows[index].number
                    raise GeoclustError(
                        "total_row_ambiguous", file=self.file_name, row=row_number, label=label
                    )
                aggregate_indices.append(index)
        return aggregate_indices

    def _has_trailing_column_sums(self, rows: Sequence[TableRow]) -> bool:
        """Return whether the last row holds the column sums, whatever its label."""
        is_unlabeled = bool(self._text_column_indices) and not self._get_label(rows[-1])
        sample = np.abs(np.nan_to_num(self._parse_numeric_cells(rows[-SAMPLE_SIZE:])))
        if len(rows) <= MIN_SUMMED_ROWS or np.count_nonzero(sample[-1]) < (2 - is_unlabeled):
            return False
        # A sum of positive values exceeds them. This check avoids a second parse of most tables.
        if not (sample[-1] > sample[:-1].max(axis=0)).any():
            return False
        values = self._parse_numeric_cells(rows)
        has_value = ~np.isnan(values[-1])
        column_sums = np.nansum(values[:-1, has_value], axis=0)
        return np.allclose(values[-1, has_value], column_sums, rtol=1e-6, atol=0)

    def _parse_numeric_cells(self, rows: Sequence[TableRow]) -> np.ndarray:
        """Return the numeric columns as floats, with NaN for any other cell."""
        texts = [row.get_text(index) for row in rows for index in self._numeric_column_indices]
        return numbers.coerce_floats(texts, ".").reshape(
            len(rows), len(self._numeric_column_indices)
        )


def _compute_column_statistics(values: np.ndarray) -> np.ndarray:
    """Return the sums, means, medians, minima and maxima of the columns, as five rows."""
    if len(values) < 2:
        return np.full((5, values.shape[1]), np.nan)
    frame = pd.DataFrame(values)
    return np.array([frame.sum(), frame.mean(), frame.median(), frame.min(), frame.max()])


def _is_statistics_row(values: np.ndarray, statistics: np.ndarray) -> bool:
    """Return whether most non-zero `values` equal one of their `statistics`, up to rounding."""
    is_nonzero = np.nan_to_num(values) != 0
    is_match = np.isclose(values, statistics, rtol=1e-3, atol=0).any(axis=0)
    return bool(2 * is_match[is_nonzero].sum() > is_nonzero.sum())
