"""The protocol of columns that are computed on demand, and the raster files that supply them."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd

from geoclust.errors import GeoclustError
from geoclust.options.option import SupportsItems, to_dict_without_conflicts, to_list

ColumnValues = dict[str, np.ndarray | pd.Categorical]
RASTER_SUFFIXES = (
    *(".tif", ".tiff", ".nc", ".nc4", ".asc", ".img", ".jp2", ".grib", ".grb", ".grb2"),
    *(".hdf", ".h5", ".bil", ".hgt", ".sdat", ".rst", ".dem", ".adf", ".flt", ".map"),
)


class LazyColumns(Protocol):
    """The columns of one raster, whose values are computed on demand."""

    @property
    def names(self) -> list[str]: ...

    @property
    def raster_names(self) -> list[str]:
        """The names by which the option `categorical` can refer to the raster."""

    def has_column(self, name: str) -> bool:
        """Return whether `name` is computable. Unlike `names`, this includes absent classes."""

    def compute_columns(self, names: Sequence[str]) -> ColumnValues: ...


def is_raster_path(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source).expanduser()
    if path.suffix.lower() == ".vrt" and path.is_file():  # it may describe a vector layer too
        return b"<VRTDataset" in path.read_bytes()
    return path.suffix.lower() in RASTER_SUFFIXES


def check_raster_packages_installed(packages: Sequence[str] = ("rasterio", "exactextract")) -> None:
    if not all(map(find_spec, packages)):
        raise GeoclustError("raster_extra_missing", packages=" ".join(packages))


def parse_raster_option(value: object) -> dict[str, str]:
    """Return the files of the option `raster` by name. The default name is the file's stem."""
    if isinstance(value, SupportsItems):
        return {str(name): _to_path_string(file) for name, file in value.items()}
    entries = []
    for entry in [] if value is None else map(_to_path_string, to_list(value)):
        name, separator, file = entry.partition("=")
        if not separator or "|" in name or os.path.exists(entry):
            name, file = Path(entry.partition("|")[0]).stem, entry
        entries.append((name.strip(), file))
    return to_dict_without_conflicts(entries, "raster")


def _to_path_string(file: object) -> str:
    if not isinstance(file, str | os.PathLike):
        raise GeoclustError("raster_not_a_path", type_name=type(file).__name__)
    return os.fspath(file)
