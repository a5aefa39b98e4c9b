"""Type aliases for the arguments of the public API."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

# libpysal takes a second to import, and raster cells and stored results do not need it.
if TYPE_CHECKING:
    from libpysal.graph import Graph
    from libpysal.weights import W

FilePath: TypeAlias = str | PathLike[str]
Source: TypeAlias = FilePath | pd.DataFrame
Table: TypeAlias = pd.DataFrame | ArrayLike
GraphObject: TypeAlias = Union["Graph", "W", sparse.sparray, sparse.spmatrix]
Names: TypeAlias = str | Iterable[str]
Texts: TypeAlias = Names | Mapping[str, str] | Mapping[int, str]
Rasters: TypeAlias = Mapping[str, FilePath] | FilePath | Iterable[FilePath]
Seed: TypeAlias = int | np.random.RandomState | None

# Estimators also take the indices of an array's columns.
ColumnKeys: TypeAlias = str | int | Iterable[str | int]
Transforms: TypeAlias = Names | Mapping[str, str] | Mapping[int, str]
ColumnWeights: TypeAlias = Names | Mapping[str, float] | Mapping[int, float]
NoData: TypeAlias = str | float | Iterable[float]

JsonObject: TypeAlias = dict[str, Any]
