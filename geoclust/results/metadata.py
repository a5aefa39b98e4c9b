"""The metadata of a run: the content of the stored table `run`."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from geoclust.conditions import Rule
from geoclust.evaluation.profiles import ColumnProfile
from geoclust.evaluation.scores import ColumnScore, Scores
from geoclust.hydrology.drainage import RegionFlow
from geoclust.inputs.preprocessing.series import (
    SHARE_TRANSFORM,
    ColumnSeries,
    replace_columns_with_series_names,
)
from geoclust.inputs.preprocessing.smoothing import NeighborhoodMeans
from geoclust.messages import Diagnostic
from geoclust.methods.bounds import TOLERANCE, Bounds
from geoclust.options.methods import METHODS
from geoclust.options.settings import (
    PreprocessingOptions,
    ReadOptions,
    ScalingOptions,
    SeriesOptions,
)
from geoclust.tree import Tree
from geoclust.type_aliases import JsonObject
from geoclust.units.cells import Grid

GIVEN_METHOD = "given"  # the method of a partition passed to `score`
GIVEN_METHOD_TITLE = "scoring a given zoning"


@dataclass(frozen=True)
class StoredBounds:
    """The requested bounds on one size, whose sum by region is the `field` of `regions`."""

    name: str
    field: str
    min_size: float | None
    max_size: float | None
    balance: float | None

    @classmethod
    def from_bounds(cls, bounds: Bounds, regions: pd.DataFrame) -> Self:
        field = f"size_{bounds.size_name}"
        if field not in regions:
            field = "size"
        min_size = float(bounds.min_size) or None
        max_size = None if bounds.max_size == math.inf else float(bounds.max_size)
        return cls(bounds.size_name, field, min_size, max_size, bounds.balance)

    @property
    def deviation_column_name(self) -> str:
        return f"departure_{self.name}"

    def compute_relative_deviations_from_mean(self, regions: pd.DataFrame) -> pd.Series:
        """Return each region's relative deviation from the mean region size."""
        return regions[self.field] / (regions[self.field].mean() or np.nan) - 1

    def compute_feasible_mask(self, regions: pd.DataFrame) -> pd.Series:
        lower_bound = (self.min_size or 0) * (1 - TOLERANCE)
        upper_bound = (self.max_size or math.inf) * (1 + TOLERANCE)
        return regions[self.field].between(lower_bound, upper_bound)


@dataclass(frozen=True)
class RunMetadata:
    """The method, its options and its outputs besides the labels. `schema` stores it."""

    geoclust_version: str
    method: str
    params: JsonObject  # every option as resolved, with paths reduced to file names
    columns: list[ColumnScore]
    curve: list[Scores] | None  # k and the scores at it, if k was chosen from a range
    diagnostics: list[Diagnostic]  # the warnings
    centers: dict[str, list[float]] | None  # of a soft method, in raw units
    tree: Tree | None
    column_profiles: list[ColumnProfile]
    profile_weights: str  # a column, "area" or "equal"
    renamed_columns: dict[str, str]  # input name to stored name, where names collided
    added_columns: list[str]  # the columns that geoclust added to `units`
    aliases: dict[str, str]  # the input's field aliases, for display
    rules: list[Rule]  # by region, on the columns of `units`
    means: NeighborhoodMeans  # those that the tree or the rules have conditions on
    is_edited: bool  # whether regions were edited manually after the fit
    flows: list[RegionFlow]  # the drainage between regions
    bounds: list[StoredBounds]
    series: list[ColumnSeries]
    grid: Grid | None  # if the units are raster cells
    fingerprint: int = 0  # the hash of `units` at assembly, to detect edits

    @property
    def method_title(self) -> str:
        return METHODS[self.method].title if self.method in METHODS else GIVEN_METHOD_TITLE

    @property
    def tree_with_input_column_names(self) -> Tree | None:
        """The tree, with its columns under their input names."""
        input_names = {new: old for old, new in self.renamed_columns.items()}
        return self.tree and self.tree.rename_columns(input_names)

    @cached_property
    def read_options(self) -> ReadOptions:
        return ReadOptions.from_options(self.params)

    @property
    def decimal(self) -> str:
        """The decimal mark of text in `units`: the fit's, or "." for numbers stored as text."""
        return self.read_options.decimal or "."

    @cached_property
    def preprocessing_options(self) -> PreprocessingOptions:
        """The run's options, with the patterns of its series expanded to column names."""
        sources = {series.name: series.source_columns for series in self.series}
        transforms = {
            series.name: SHARE_TRANSFORM for series in self.series if series.mean_column is None
        }
        return replace(
            PreprocessingOptions.from_options(self.params),
            series_options=SeriesOptions(sources, transforms),
        )

    @property
    def scaling_options(self) -> ScalingOptions:
        """The scaling of `columns`, with patterns expanded to column names."""
        transforms = {column.name: column.transform for column in self.columns if column.transform}
        weights = {column.name: column.weight for column in self.columns}
        return ScalingOptions(ScalingOptions.from_options(self.params).scale, transforms, weights)

    @property
    def clustered_names(self) -> list[str]:
        """The names of the clustered columns, with each series' name replacing its steps."""
        names = (column.name for column in self.columns)
        return list(dict.fromkeys(replace_columns_with_series_names(names, self.series)))
