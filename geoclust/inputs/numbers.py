"""Parsing numeric text: decimal commas, thousands separators and NA strings."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
NA_STRINGS = (
    *("", "na", "n/a", "n.a.", "nan", "null", "none", "-", "--", ".", "..", "\u2013"),
    *_SPREADSHEET_ERRORS,
)
_FULL_WIDTH = "[\uff0b-\uff19]"  # signs, separators and digits
_THOUSANDS_SEPARATORS = " '\u2019\u00a0\u202f"


def normalize_cell_text(cells: pd.Series) -> pd.Series:
    """Return `cells` as stripped text with ASCII signs and digits, and NA for `NA_STRINGS`."""
    text = cells.astype("string").str.strip().str.replace("\u2212", "-")
    if text.str.contains(_FULL_WIDTH).any():
        text = text.str.normalize("NFKC")
    if text.str.endswith("-").any():
        text = text.str.replace(r"^([0-9][0-9.,]*)-$", r"-\1", regex=True)
    return text.mask(text.str.lower().isin(NA_STRINGS))


def _is_number_for_decimal_mark(text: pd.Series, decimal: str) -> pd.Series:
    """Return a mask of the cells that are a number with the decimal mark `decimal`."""
    thousands = "," if decimal == "." else "."
    separator = f"[{thousands}{_THOUSANDS_SEPARATORS}]"
    integer = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+)"
    pattern = rf"[+-]?(?:{integer}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    return text.str.fullmatch(pattern).fillna(False).astype(bool)


def is_plain_number(text: pd.Series) -> pd.Series:
    """Return a mask of the cells that are a number with either decimal mark."""
    return _is_number_for_decimal_mark(text, ".") | _is_number_for_decimal_mark(text, ",")


def is_number_with_optional_affix(text: pd.Series) -> pd.Series:
    """Return a mask of the numbers, including those with affixes: '12%', '$12', '<12', '12 mm'."""
    affixes = r"^[<>~$€£(\s']+|[%$€£)*\s]+$|\s+[A-Za-z°]{1,3}$"
    return is_plain_number(text.str.replace(affixes, "", regex=True))


def detect_decimal_marks(text: pd.Series) -> set[str]:
    """Return the decimal marks that some cell uses unambiguously: 1,25 does, and 1,250 does not."""
    is_point_number = _is_number_for_decimal_mark(text, ".")
    is_comma_number = _is_number_for_decimal_mark(text, ",")
    masks = {".": is_point_number & ~is_comma_number, ",": is_comma_number & ~is_point_number}
    return {mark for mark, mask in masks.items() if mask.any()}


def parse_numbers(text: pd.Series, decimal: str | None = None) -> pd.Series | None:
    """Return normalized `text` as Int64 or float, or None if a cell is invalid or ambiguous.

    `decimal` is the decimal mark, unless the cells determine one.
    """
    decimal_marks: set[str | None] = {*detect_decimal_marks(text)} or {decimal}
    decimal_mark = decimal_marks.pop()
    if decimal_marks or (decimal_mark is None and text.str.contains("[.,]").any()):
        return None
    if not _is_number_for_decimal_mark(text.dropna(), decimal_mark or ".").all():
        return None
    thousands = "." if decimal_mark == "," else ","
    literals = text.str.replace(f"[{thousands}{_THOUSANDS_SEPARATORS}]", "", regex=True)
    literals = literals.str.replace(",", ".").str.removeprefix("+")
    if literals.dropna().str.fullmatch("-?[0-9]{1,18}").all():
        return literals.astype("Int64")
    return pd.Series(literals.to_numpy(object, na_value=np.nan).astype(float), text.index)


def coerce_floats(cells: Sequence[object], decimal: str) -> np.ndarray:
    """Return `cells` as floats, with NaN for each cell that is not a number.

    `decimal` is the decimal mark, unless the cells determine the other one.
    """
    texts = [str(cell) or "nan" for cell in cells]
    with suppress(ValueError):  # the usual case needs no regular expression
        if decimal == ".":
            return np.array(texts, float)
        if "." not in "".join(texts):
            return np.array([text.replace(",", ".") for text in texts], float)
    text = normalize_cell_text(pd.Series(texts))
    decimal_marks = detect_decimal_marks(text)
    decimal_mark = decimal_marks.pop() if len(decimal_marks) == 1 else decimal
    parsed = parse_numbers(
        text.where(_is_number_for_decimal_mark(text, decimal_mark)), decimal_mark
    )
    assert parsed is not None
    return parsed.to_numpy(float, na_value=np.nan)


def round_to_significant_digits(values: np.ndarray, digits: int) -> np.ndarray:
    magnitude = np.floor(np.log10(np.abs(values), where=values != 0, out=np.zeros_like(values)))
    factor = 10.0 ** np.minimum(digits - 1 - magnitude, 300)
    return np.round(values * factor) / factor


def to_canonical_text(value: object) -> str:
    """Return a code or id as stripped NFC text, which is equal for 4, 4.0 and '4'."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return unicodedata.normalize("NFC", str(value).strip())
