"""The input layer, with its stored columns and its lazy raster columns."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from geoclust.errors import GeoclustError, warn
from geoclust.inputs import frames
from geoclust.inputs.columns import (
    Column,
    check_code_case_conflicts,
    expand_column_pattern_keys,
    expand_column_patterns,
    find_column_name_ignoring_case,
    is_selected_by_patterns,
    read_column,
    resolve_column_name,
)
from geoclust.inputs.lazy_columns import ColumnValues, LazyColumns
from geoclust.inputs.preprocessing.features import UNIT_COUNT_NAME
from geoclust.messages import Diagnostic
from geoclust.options.settings import ColumnTypes
from geoclust.units.base import Units


@dataclass(frozen=True)
class Layer:
    """Immutable. Raster columns are computed on first use and cached; `to_frame` includes them."""

    frame: pd.DataFrame  # on the caller's index
    units: Units
    ids: pd.Index | None
    unit_names: pd.Index  # the ids, index labels or row numbers that diagnostics cite
    decimal: str | None
    aliases: Mapping[str, str]  # GDAL field aliases, by column name
    lazy_columns: tuple[LazyColumns, ...] = ()
    # Yields (title, frame) for the join table and sibling layers, which may hold river junctions.
    iter_related_tables: Callable[[], Iterable[tuple[Diagnostic, pd.DataFrame]]] = tuple
    encoding: str | None = None  # of the text tables that options specify
    # Patterns of the columns whose codes may differ only in case; None for all columns.
    case_sensitive_patterns: Sequence[str] | None = None
    role_columns: frozenset[str] = frozenset()  # such as the id; globs never match them
    output_columns: Mapping[str, pd.Series] = field(default_factory=dict)  # for `to_frame` only
    _cache: ColumnValues = field(default_factory=dict)

    def add_lazy_columns(self, providers: Iterable[LazyColumns]) -> Self:
        """Return a layer that also has the columns of `providers`."""
        all_providers = (*self.lazy_columns, *providers)
        for earlier, later in combinations(all_providers, 2):
            if shared_names := [name for name in later.names if name in earlier.names]:
                raise GeoclustError("raster_columns_clash", column=shared_names[0])
        return replace(self, lazy_columns=all_providers, _cache=dict(self._cache))

    def rename_band(self, name: str) -> Self:
        """Return a layer of cells in which the input raster's only band is called `name`."""
        from geoclust.inputs.readers.raster.sampling import SampledColumns

        band, *other_providers = self.lazy_columns
        assert isinstance(band, SampledColumns)
        renamed_band = replace(band, names=[name])
        return replace(self, lazy_columns=(renamed_band, *other_providers), _cache={})

    @cached_property
    def _stored_names(self) -> list[str]:
        return list(frames.drop_geometry_columns(self.frame.iloc[:0]).columns)

    @cached_property
    def _lazy_names(self) -> list[str]:
        return [name for provider in self.lazy_columns for name in provider.names]

    @property
    def _new_name_by_shadowed_column(self) -> dict[str, str]:
        """New names for the columns of `frame` that a computed column shadows."""
        shadowed = [name for name in self._cache if name in self.frame]
        existing_names = self._stored_names + self._lazy_names
        return {name: frames.make_unique_name(name, existing_names) for name in shadowed}

    @property
    def columns(self) -> list[str]:
        if not self.lazy_columns:
            return self._stored_names
        renames = self._new_name_by_shadowed_column
        stored_names = [renames.get(name, name) for name in self._stored_names]
        return list(dict.fromkeys([*stored_names, *self._cache, *self._lazy_names]))

    @property
    def alias_by_output_column(self) -> dict[str, str]:
        """`aliases` by the column names of `to_frame`."""
        renames = self._new_name_by_shadowed_column
        return {renames.get(name, name): alias for name, alias in self.aliases.items()}

    def to_frame(self) -> pd.DataFrame:
        """Return a shallow copy of `frame` with the raster columns in use and `output_columns`."""
        frame = self.frame.copy(deep=False)
        renames = self._new_name_by_shadowed_column
        frame.columns = [renames.get(name, name) for name in frame.columns]
        for name, values in self._cache.items():
            frame[name] = values
        for name, series in self.output_columns.items():
            frame[name] = series.array
        return frame

    def materialize_columns(self, names: Sequence[str]) -> None:
        """Compute and cache the raster columns among `names`, in one pass over each raster."""
        for provider in self.lazy_columns:
            uncached = [name for name in names if name not in self._cache]
            if pending := [name for name in uncached if provider.has_column(name)]:
                self._cache.update(provider.compute_columns(pending))
                for name, new_name in self._new_name_by_shadowed_column.items():
                    if name in pending:
                        warn("column_shadowed_by_raster", column=name, new_name=new_name)

    def get_series(self, name: str) -> pd.Series:
        name = resolve_column_name(name, self.columns)
        self.materialize_columns([name])
        if name in self._cache:
            return pd.Series(self._cache[name], self.frame.index, name=name, copy=False)
        return self.frame[name] if name in self.frame else self.to_frame()[name]

    def read_column(
        self,
        name: str,
        kind: str | None = None,
        order: list[str] | None = None,
        known_levels: Collection[str] = (),
    ) -> Column:
        """Read column `name` as `kind`. Other spellings of `known_levels` become those levels."""
        column = read_column(
            self.get_series(name),
            kind,
            order=order,
            decimal=self.decimal,
            known_levels=known_levels,
        )
        patterns = self.case_sensitive_patterns
        if patterns is not None and not is_selected_by_patterns(column.name, patterns):
            check_code_case_conflicts(column.name, column.levels, order or known_levels)
        return column

    def select_column_names(
        self, selectors: Iterable[str], described_names: Collection[str] = ()
    ) -> list[str]:
        """Return the column names that `selectors` match, as in `expand_column_patterns`.

        A glob skips `role_columns`. It skips `described_names` too, unless it matches no other
        column, as when every column is described. An exact name is never skipped.
        """
        selected = []
        for selector in selectors:
            parts = [selector] if selector in self.columns else selector.split(",")
            for part in parts:
                matches = expand_column_patterns([part], self.columns)
                is_glob = (
                    part not in self.columns
                    and find_column_name_ignoring_case(part.strip(), self.columns) is None
                )
                if is_glob:
                    matches = self._exclude_role_columns(part, matches)
                    matches = [name for name in matches if name not in described_names] or matches
                selected += matches
        return list(dict.fromkeys(selected))

    def _exclude_role_columns(self, pattern: str, matches: list[str]) -> list[str]:
        remaining = [name for name in matches if name not in self.role_columns]
        if not remaining:
            raise GeoclustError("pattern_matches_only_roles", pattern=pattern, columns=matches)
        return remaining

    def read_columns(
        self,
        selectors: Iterable[str],
        column_types: ColumnTypes,
        described_names: Collection[str] = (),
    ) -> list[Column]:
        """Read the columns that `select_column_names` returns, as `column_types` declares them."""
        level_orders = expand_column_pattern_keys(column_types.ordered, self.columns)
        # A categorical raster is declared by the raster's name, which need not be a column name.
        raster_names = [name for provider in self.lazy_columns for name in provider.raster_names]
        declarable_names = [*self.columns, *raster_names]
        numeric_names = expand_column_patterns(column_types.numeric or [], declarable_names)
        categorical_names = expand_column_patterns(column_types.categorical or [], declarable_names)
        kind_by_name = {
            **dict.fromkeys(numeric_names, "numeric"),
            **dict.fromkeys(categorical_names, "categorical"),
            **dict.fromkeys(level_orders, "ordered"),
        }
        names = self.select_column_names(selectors, described_names)
        self.materialize_columns(names)
        return [
            self.read_column(name, kind_by_name.get(name), level_orders.get(name)) for name in names
        ]

    def read_size_columns(self, selectors: Iterable[str]) -> list[Column]:
        """Return the size columns that `selectors` match. "units" is a size of 1 for each unit."""
        return [
            Column(name, np.ones(len(self.frame)))
            if name == UNIT_COUNT_NAME and name not in self.columns
            else self.read_numeric_or_area(name)
            for name in self.select_size_column_names(selectors)
        ]

    def select_size_column_names(self, selectors: Iterable[str]) -> list[str]:
        """Return the names that `selectors` match among the columns, "area" and "units"."""
        size_names = dict.fromkeys([*self.columns, "area", UNIT_COUNT_NAME])
        return expand_column_patterns(selectors, size_names)

    def find_region_table(self) -> pd.DataFrame | None:
        """Return the layer `regions`, if the input is an earlier result."""
        tables = (table for _, table in self.iter_related_tables())
        return next((table for table in tables if {"region", "name", "color"} <= set(table)), None)

    def read_numeric_or_area(self, name: str) -> Column:
        """Return the numeric column `name`. "area" is the units' area, unless it is a column."""
        if name != "area":
            return self.read_column(name, "numeric")
        if name in self.columns:
            warn("area_column_used")
            return self.read_column(name, "numeric")
        if not self.units.areas.any():
            raise GeoclustError("units_have_no_area")
        return Column(name, self.units.areas)
