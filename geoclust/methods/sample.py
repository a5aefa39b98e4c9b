"""Validation and conversion of the arguments of `fit` and `predict`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from geoclust.errors import GeoclustError
from geoclust.graphs import Adjacency
from geoclust.inputs import frames
from geoclust.inputs.columns import (
    Column,
    check_code_case_conflicts,
    read_column,
    resolve_column_name,
)
from geoclust.inputs.graph.build import build_spatial_graph, resolve_graph_rule
from geoclust.inputs.graph.user_graphs import convert_graph_to_aligned_adjacency
from geoclust.inputs.preprocessing.constraints import NO_REGION
from geoclust.inputs.preprocessing.encoding import CategoricalEncoder, Encoder
from geoclust.inputs.preprocessing.features import (
    Sizes,
    scale_weights_to_mean_one,
    validate_weights_or_sizes,
)
from geoclust.inputs.preprocessing.preparation import mask_nodata_and_check_missing
from geoclust.inputs.readers.dissimilarity import validate_dissimilarity_matrix
from geoclust.messages import build_diagnostic
from geoclust.options.settings import GraphOptions
from geoclust.type_aliases import GraphObject, Table
from geoclust.units.base import Centroids, Units
from geoclust.units.factory import NonSpatialUnits, build_units
from geoclust.units.projection import MapProjection


@dataclass(frozen=True)
class EstimatorInput:
    """X as an attribute table and its units. An array's columns are named x0, x1..."""

    table: pd.DataFrame
    units: Units
    is_frame: bool

    @classmethod
    def from_table(cls, X: Table, *, needs_columns: bool = True) -> Self:
        if not isinstance(X, pd.DataFrame):
            try:
                array = check_array(
                    X, dtype=None, ensure_all_finite=False, ensure_min_features=int(needs_columns)
                )
            except ValueError as error:
                raise GeoclustError("invalid_array", cause=str(error)) from error
            table = pd.DataFrame(array).infer_objects().add_prefix("x")
            return cls(table, NonSpatialUnits(len(array)), is_frame=False)
        table = frames.normalize_dtypes(frames.drop_geometry_columns(X).rename(columns=str))
        if table.columns.has_duplicates:
            duplicate_name = table.columns[table.columns.duplicated()][0]
            raise GeoclustError("sample_columns_repeated", column=duplicate_name)
        if not len(table) or (needs_columns and table.empty):
            raise GeoclustError("empty_sample")
        return cls(table, build_units(X), is_frame=True)

    @property
    def unit_names(self) -> pd.Index:
        return self.table.index.to_flat_index()

    def read_columns(
        self,
        kinds: dict[str, str | None],
        nodata: list[float] | None,
        encoders: Sequence[Encoder] = (),
    ) -> list[Column]:
        """Return the columns named in `kinds`, where a kind of None is inferred.

        Missing values raise an error. Levels are spelled as in the fitted `encoders`.
        """
        known_levels = {
            encoder.name: encoder.levels
            for encoder in encoders
            if isinstance(encoder, CategoricalEncoder)
        }
        columns = [
            read_column(
                self.table[resolve_column_name(name, self.table.columns)],
                kind,
                known_levels=known_levels.get(name, ()),
            )
            for name, kind in kinds.items()
        ]
        for column, kind in zip(columns, kinds.values(), strict=True):
            if kind is None:  # a declared category may have case-sensitive codes
                check_code_case_conflicts(column.name, column.levels)
        return mask_nodata_and_check_missing(columns, self.unit_names, nodata, has_policy=False)

    def build_adjacency(
        self, graph: GraphObject | None, contiguity: Literal["queen", "rook"] = "queen"
    ) -> Adjacency | None:
        """Return the adjacency from `graph` or else from the geometry, or None with neither."""
        if graph is not None:
            index = self.table.index if self.is_frame else None
            return convert_graph_to_aligned_adjacency(graph, self.units, index)
        if not self.units.has_geometry:
            return None
        if not self.units.eligible_mask.all():
            raise GeoclustError(
                "missing_geometry", units=self.unit_names[~self.units.eligible_mask]
            )
        self.units.validate_coordinates(self.unit_names)
        graph_options = resolve_graph_rule(GraphOptions.from_options({}), self.units, contiguity)
        hint = build_diagnostic("pass_graph_hint")
        return build_spatial_graph(self.units, graph_options, is_strict=True, hint=hint)

    def _read_nonnegative_values(self, values: ArrayLike, argument_name: str) -> np.ndarray:
        column = read_column(self._to_unit_series(values, argument_name), "numeric")
        return validate_weights_or_sizes(column.values, self.unit_names, argument_name)

    def read_sizes(self, size: Table | Mapping[str, ArrayLike] | None) -> Sizes | np.ndarray | None:
        """Return `size` as one array, or as `Sizes` if it has column names."""
        if size is None:
            return None
        if isinstance(size, pd.Series) and isinstance(size.name, str):
            size = size.to_frame()
        if not isinstance(size, pd.DataFrame | Mapping):
            return self._read_nonnegative_values(size, "size")
        sizes = {
            str(name): self._read_nonnegative_values(values, f"size {name!r}")
            for name, values in size.items()
        }
        if not 0 < len(sizes) == len(size.keys()):
            raise GeoclustError("invalid_size_columns")
        return Sizes(sizes)

    def read_labels(self, values: ArrayLike | None, argument_name: str) -> np.ndarray | None:
        """Return `values` as integer labels, with NO_REGION for missing values."""
        if values is None:
            return None
        series = self._to_unit_series(values, argument_name).astype(object)
        labels = pd.to_numeric(series.where(series.notna(), NO_REGION), errors="coerce")
        is_valid = labels.between(NO_REGION, len(series)) & (labels % 1 == 0)
        if not is_valid.all():
            raise GeoclustError(
                "invalid_label_array",
                argument=argument_name,
                units=self.unit_names[~is_valid.to_numpy()],
            )
        return labels.to_numpy(np.int32)

    def read_together_groups(self, values: ArrayLike | None) -> pd.Categorical | None:
        if values is None:
            return None
        groups = pd.Categorical(self._to_unit_series(values, "together"))
        return groups.remove_categories(NO_REGION) if NO_REGION in groups.categories else groups

    def _to_unit_series(self, values: ArrayLike, argument_name: str) -> pd.Series:
        """Return `values` as a Series, after checking that there is one per unit."""
        values = values if isinstance(values, pd.Series | list) else np.asarray(values)
        if np.ndim(values) != 1 or np.size(values) != len(self.table):
            raise GeoclustError(
                "argument_length_mismatch", argument=argument_name, unit_count=len(self.table)
            )
        return frames.normalize_series_dtype(pd.Series(values, name=argument_name))

    def read_normalized_weights(self, sample_weight: ArrayLike | None) -> np.ndarray:
        if sample_weight is None:
            return np.ones(len(self.table))
        return scale_weights_to_mean_one(
            self._read_nonnegative_values(sample_weight, "sample_weight")
        )

    def read_centroids(
        self, coordinates: ArrayLike | None, projection: MapProjection | None = None
    ) -> Centroids | None:
        """Return `coordinates`, or if they are None the units' centroids in `projection`."""
        if coordinates is None:
            return self.units.project_centroids(projection)
        xy = np.asarray(coordinates, float)
        if xy.shape != (len(self.table), 2) or not np.isfinite(xy).all():
            raise GeoclustError("invalid_coordinate_array")
        return Centroids(xy, None)

    def read_dissimilarity(self, matrix: Table | None) -> np.ndarray | None:
        """Return the validated matrix, aligned if it is labeled with the units' index."""
        if matrix is None:
            return None
        index = self.table.index
        if isinstance(matrix, pd.DataFrame) and index.is_unique:
            is_labeled = set(matrix.index) == set(matrix.columns) == set(index)
            matrix = matrix.loc[index, index] if is_labeled else matrix
        return validate_dissimilarity_matrix(np.asarray(matrix), self.unit_names)
