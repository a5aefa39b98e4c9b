"""The data of a result: everything that the exports write and `load` reads back."""

from contextlib import suppress
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd

from geoclust.errors import GeoclustError
from geoclust.evaluation.profiles import ColumnProfile
from geoclust.evaluation.scores import Scores
from geoclust.graphs import Adjacency
from geoclust.inputs import frames
from geoclust.inputs.columns import Column, read_column, resolve_column_name
from geoclust.inputs.frames import read_unit_ids
from geoclust.inputs.layer import Layer
from geoclust.inputs.preprocessing import missing_values
from geoclust.results.metadata import RunMetadata
from geoclust.units.base import Units
from geoclust.units.cells import CellUnits
from geoclust.units.factory import build_units
from geoclust.units.vector import PointUnits


@dataclass(frozen=True, repr=False, eq=False)
class ResultData:
    """The tables of a result and its metadata. `adjacency` indexes the rows of `units`."""

    units: gpd.GeoDataFrame
    regions: gpd.GeoDataFrame
    scores: Scores
    run: RunMetadata
    adjacency: Adjacency | None
    island_edges: gpd.GeoDataFrame | None

    @property
    def labels(self) -> pd.Series:
        return self.units["region"]

    @property
    def k(self) -> int:
        return len(self.regions)

    @property
    def region_indices(self) -> np.ndarray:
        """Each unit's row in `regions`, or -1. After edits, numbers may not be consecutive."""
        return pd.Index(self.regions["region"]).get_indexer(self.labels.to_numpy(int, na_value=0))

    @property
    def spatial_units(self) -> Units:
        grid = self.run.grid
        return build_units(self.units) if grid is None else CellUnits.from_table(grid, self.units)

    @property
    def input_columns(self) -> "InputColumns":
        return InputColumns(self)


@dataclass(frozen=True)
class InputColumns:
    """The input's columns in a result's `units`, which may have been renamed or imputed."""

    result: ResultData

    @property
    def ids(self) -> pd.Series | None:
        if (name := self.result.run.read_options.id) is None:
            return None
        ids = frames.get_column_or_index_level(self.result.units, self.get_stored_name(name))
        return ids.reset_index(drop=True)

    def get_stored_name(self, name: str) -> str:
        """Return the name that input column `name` has in `units`."""
        return self.result.run.renamed_columns.get(name, name)

    def _get_imputed_or_stored_name(self, name: str) -> str:
        """Return the name of the imputed copy of `name` in `units`, or else its stored name."""
        imputed_name = f"{name}_filled"
        if imputed_name in self.result.run.added_columns:
            return imputed_name
        return self.get_stored_name(name)

    def read_profiled_column(self, profile: ColumnProfile) -> Column:
        """Return a profiled column as the method saw it: imputed, and missing if excluded."""
        labels, run = self.result.labels, self.result.run
        series = self.result.units[self._get_imputed_or_stored_name(profile.name)]
        if labels.hasnans:
            series = series.where(labels.notna().to_numpy())
        kind = "numeric" if profile.level_shares is None else "categorical"
        column = read_column(
            series, kind, decimal=run.decimal, known_levels=profile.level_shares or ()
        )
        return missing_values.mask_nodata_and_infinities(
            column, run.preprocessing_options.nodata or []
        )

    def read_profiled_series(self, profile: ColumnProfile) -> pd.Series:
        """Return `read_profiled_column` as a Series of numbers or level names."""
        return pd.Series(self.read_profiled_column(profile).decode_values(), name=profile.name)

    def read_unit_weights(self) -> np.ndarray:
        """Return each unit's weight as the method saw it, before scaling; 1 without `weight`."""
        units, run = self.result.units, self.result.run
        if (name := run.preprocessing_options.roles.weight) is None:
            return np.ones(len(units))
        if name == "area" and self._get_imputed_or_stored_name(name) not in units:
            return self.result.spatial_units.areas
        series = units[self._get_imputed_or_stored_name(name)]
        return read_column(series, "numeric", decimal=run.decimal).values

    def read_profiled_or_stored_series(self, stored_name: str) -> pd.Series:
        """Return any column of `units` on a range index; a profiled one as the method saw it."""
        for profile in self.result.run.column_profiles:
            if self.get_stored_name(profile.name) == stored_name:
                return self.read_profiled_series(profile)
        attributes = frames.drop_geometry_columns(self.result.units)
        name = resolve_column_name(stored_name, attributes.columns)
        return attributes[name].reset_index(drop=True)

    def to_layer(self) -> Layer:
        """Return the input layer, reconstructed from the current `units`."""
        result, run = self.result, self.result.run
        frame = result.units.drop(columns=run.added_columns, errors="ignore")
        frame = frame.rename(columns={new: old for old, new in run.renamed_columns.items()})
        ids = None
        with suppress(GeoclustError):  # splitting a unit repeats its id
            ids = read_unit_ids(frame, run.read_options.id) if run.read_options.id else None
        unit_names = pd.RangeIndex(1, len(frame) + 1, name="row") if ids is None else ids
        units = result.spatial_units
        has_mask = run.read_options.mask is not None
        if isinstance(units, PointUnits) and has_mask and len(result.regions):
            mask = result.regions.geometry.make_valid().union_all()  # the mask itself is not stored
            units = PointUnits(units.geometries, mask) if mask.area else units
        return Layer(frame, units, ids, unit_names, run.decimal, dict(run.aliases))

    def compute_fingerprint(self) -> int:
        """Hash each unit's region, extent and profiled values, independently of row order."""
        arrays = [self.result.labels.to_numpy(float, na_value=0)]
        if (units := self.result.spatial_units).has_geometry:
            arrays += list(units.bounding_boxes.T)
        for profile in self.result.run.column_profiles:
            values = self.read_profiled_column(profile).values
            if profile.level_shares is not None:
                # Hash each level's count, because storage may change a level's spelling.
                codes = np.nan_to_num(values + 1).astype(int)
                values = np.bincount(codes)[codes]
            arrays.append(values)
        row_hashes = np.zeros(len(self.result.units), np.uint64)
        for array in arrays:
            row_hashes = row_hashes * np.uint64(31) + pd.util.hash_array(np.nan_to_num(array) + 0.0)
        return int(
            pd.util.hash_array(row_hashes).sum() >> np.uint64(12)
        )  # within JSON's exact range
