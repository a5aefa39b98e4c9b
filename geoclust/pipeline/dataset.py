"""Selection of a run's units, columns and graph, under the missing-value and island policies."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from geoclust import graphs, progress
from geoclust.errors import GeoclustError, warn
from geoclust.evaluation.scores import warn_if_outliers_dominate
from geoclust.graphs import Adjacency
from geoclust.inputs.columns import Column, check_level_limit, find_column_name_ignoring_case
from geoclust.inputs.graph import rivers
from geoclust.inputs.graph.build import add_bridges, apply_barriers, build_graph, resolve_graph_rule
from geoclust.inputs.graph.edit import split_zones_and_connect_islands
from geoclust.inputs.layer import Layer
from geoclust.inputs.preprocessing import missing_values
from geoclust.inputs.preprocessing.constraints import (
    Constraints,
    ZoneNumbering,
    mask_and_check_zone_nodata,
    read_together_groups,
    replace_region_names_with_numbers,
)
from geoclust.inputs.preprocessing.features import (
    Features,
    Sizes,
    scale_weights_to_mean_one,
    validate_weights_or_sizes,
)
from geoclust.inputs.preprocessing.preparation import (
    attach_centroids_and_edge_length,
    build_features,
    mask_nodata_and_check_missing,
)
from geoclust.inputs.preprocessing.series import (
    ColumnSeries,
    derive_series_mean_or_shares,
    replace_columns_with_series_names,
    resolve_series,
)
from geoclust.inputs.readers.dispatch import open_layer
from geoclust.inputs.readers.dissimilarity import (
    check_dissimilarity_unit_limit,
    load_dissimilarity_matrix,
)
from geoclust.messages import Diagnostic, build_diagnostic
from geoclust.options.methods import Method
from geoclust.options.settings import PreprocessingOptions, ReadOptions, ScalingOptions
from geoclust.type_aliases import Source
from geoclust.units import islands


@dataclass
class Dataset:
    """The units that a run includes, with their columns and adjacency.

    `included_mask` selects rows of `layer`. Unless noted, other arrays cover only those rows.
    """

    layer: Layer
    settings: PreprocessingOptions
    included_mask: np.ndarray
    columns: list[Column]
    descriptive_columns: list[Column]
    weight: Column | None
    sizes: list[Column]
    within: Column | None
    constraint_columns: dict[str, Column]  # start, fixed, together; values may be missing
    downstream: np.ndarray | None  # over all rows of `layer`
    series: list[ColumnSeries]
    adjacency: Adjacency | None = None
    added_fields: dict[str, np.ndarray] = field(default_factory=dict)  # columns for `units`
    # The endpoints of these edges are rows of `layer`.
    island_edges: islands.ConnectingEdges | None = None
    bridge_edges: np.ndarray = field(default_factory=lambda: np.empty((2, 0), int))

    @property
    def unit_names(self) -> pd.Index:
        return self.layer.unit_names[self.included_mask]

    @property
    def weights(self) -> np.ndarray:
        if self.weight is None:
            return np.ones(self.included_mask.sum())
        return scale_weights_to_mean_one(self.weight.values)

    @property
    def required_columns(self) -> list[Column]:
        """The columns that must have no missing values."""
        return [*self.columns, *self.sizes, *filter(None, [self.weight, self.within])]

    @cached_property
    def typical_edge_length_km(self) -> float | None:
        if self.adjacency is None:
            return None
        units = self.layer.units.select_units(self.included_mask)
        return units.estimate_neighbor_distance_km(self.adjacency)

    @property
    def has_flow_graph(self) -> bool:
        return self.settings.graph_options.graph_rule == "flow"

    @property
    def clustered_column_names(self) -> list[str]:
        """The names of the clustered columns, with each series' name replacing its steps."""
        if self.settings.dissimilarity is not None:
            return ["the given distances"]
        names = (column.name for column in self.columns)
        return list(dict.fromkeys(replace_columns_with_series_names(names, self.series)))

    @property
    def has_barriers(self) -> bool:
        return self.settings.graph_options.barriers is not None

    def transform_columns_in_place(
        self, transform: Callable[[Column], Column], *, required_only: bool = False
    ) -> None:
        """Replace each column, or each of `required_columns`, by `transform(column)`."""
        self.columns = [transform(column) for column in self.columns]
        self.weight = self.weight and transform(self.weight)
        self.sizes = [transform(column) for column in self.sizes]
        self.within = self.within and transform(self.within)
        if not required_only:
            self.descriptive_columns = [transform(column) for column in self.descriptive_columns]
            self.constraint_columns = {
                role: transform(column) for role, column in self.constraint_columns.items()
            }

    def exclude_units_with_warning(self, excluded_mask: np.ndarray, warning: Diagnostic) -> None:
        """Remove the units in `excluded_mask`, and issue `warning` if there are any."""
        if excluded_mask.all():
            raise GeoclustError("no_units_left", reason=warning)
        if not excluded_mask.any():
            return
        warn(warning)
        self.included_mask[self.included_mask] = ~excluded_mask
        self.transform_columns_in_place(lambda column: column.take_rows(~excluded_mask))
        self.added_fields = {
            name: values[~excluded_mask] for name, values in self.added_fields.items()
        }
        if self.has_flow_graph and self.downstream is not None:
            self.adjacency = rivers.build_flow_graph(self.downstream, self.included_mask)
        elif self.adjacency is not None:
            self.adjacency = graphs.extract_subgraph(self.adjacency, ~excluded_mask)

    def build_zone_numbering(self, k: int | None) -> ZoneNumbering | None:
        """Return the numbering of the zones in `start` and `fixed`, or None without either."""
        start, fixed = self.constraint_columns.get("start"), self.constraint_columns.get("fixed")
        return ZoneNumbering.from_columns(start, fixed, k) if start or fixed else None

    def _build_constraints(self, k: int | None) -> Constraints:
        zones, together = self.build_zone_numbering(k), self.constraint_columns.get("together")
        return Constraints(
            start=zones.encode_labels(self.constraint_columns.get("start")) if zones else None,
            max_moved=self.settings.max_moved,
            fixed=zones.encode_labels(self.constraint_columns.get("fixed")) if zones else None,
            together=None if together is None else read_together_groups(together, self.adjacency),
        )

    def build_features(
        self, scaling: ScalingOptions, methods: Sequence[Method] = (), k: int | None = None
    ) -> Features:
        """Return the feature matrix, sizes and constraints, with the geometry that `methods` need.

        `k` is the smallest candidate, for which the zones in `start` and `fixed` are numbered.
        """
        dissimilarity = None
        if (source := self.settings.dissimilarity) is not None:
            with progress.track_step(progress.Phase.READ_DISSIMILARITY):
                dissimilarity = load_dissimilarity_matrix(self.layer, self.included_mask, source)
        with progress.track_step(progress.Phase.FEATURES):
            features = build_features(
                self.columns,
                self.weights,
                self.unit_names,
                scaling,
                size=Sizes({size.name: size.values for size in self.sizes}) if self.sizes else None,
                constraints=self._build_constraints(k),
                dissimilarity=dissimilarity,
                series=self.series,
            )
            warn_if_outliers_dominate(features)
        if self.adjacency is None:
            return features
        units = self.layer.units.select_units(self.included_mask)
        return attach_centroids_and_edge_length(features, methods, units, self.adjacency)


def read_layer_and_feature_columns(
    source: Source,
    patterns: Iterable[str],
    read_options: ReadOptions,
    settings: PreprocessingOptions,
    zone_columns: Iterable[object] = (),
) -> tuple[Layer, list[Column]]:
    """Open `source`, and return the layer and the columns to cluster on, which match `patterns`.

    A wildcard skips `zone_columns` and the columns that the options give another role.
    """
    layer, roles = open_layer(source, read_options), settings.roles
    role_names = [
        read_options.id,
        read_options.x,
        read_options.y,
        settings.graph_options.downstream,
        *zone_columns,
    ]
    role_names += [roles.weight, roles.within, roles.start, roles.fixed, roles.together]
    role_names += layer.select_size_column_names(roles.size or [])
    matches = [
        find_column_name_ignoring_case(name, layer.columns)
        for name in role_names
        if isinstance(name, str)
    ]
    layer = replace(layer, role_columns=frozenset(filter(None, matches)))
    descriptive_names = layer.select_column_names(roles.describe or [])
    return layer, layer.read_columns(patterns, settings.column_types, descriptive_names)


def build_dataset(
    layer: Layer,
    columns: list[Column],
    settings: PreprocessingOptions,
    *,
    is_spatial: bool,
    unzoned_mask: np.ndarray | None = None,
    is_validated: bool = False,
    contiguity: str = "queen",
) -> Dataset:
    """Return the dataset for `columns`, after applying the missing-value and island policies.

    Unless `is_spatial`, the graph serves only for scores, and a defect in it is no error.
    `unzoned_mask` excludes the rows that have no zone in a user's partition. `is_validated` skips
    the search for nodata codes, which an earlier run has done. `contiguity` is the rule that
    `graph="auto"` selects for polygons.
    """
    graph_options = resolve_graph_rule(settings.graph_options, layer.units, contiguity)
    settings = replace(settings, graph_options=graph_options)
    dataset = _read_dataset_without_graph(layer, columns, settings, is_validated)
    if settings.dissimilarity is not None:
        check_dissimilarity_unit_limit(len(dataset.unit_names))
    # If no unit will be dropped or imputed, a missing value raises before the graph is built.
    is_final = settings.missing == "error" and settings.islands != "drop" and unzoned_mask is None
    _mask_nodata_and_check_missing(dataset, is_validated, rejects_missing=is_final)
    _build_and_set_adjacency(dataset, is_spatial)
    if unzoned_mask is not None:
        is_unzoned = unzoned_mask[dataset.included_mask]
        warning = build_diagnostic("units_without_zone", units=dataset.unit_names[is_unzoned])
        dataset.exclude_units_with_warning(is_unzoned, warning)
    if settings.missing == "drop":
        _drop_units_with_missing_values(dataset)
    _apply_bridges_islands_and_barriers(dataset, is_spatial)
    if settings.missing == "impute":
        _impute_required_columns_from_neighbors(dataset)
    hint = build_diagnostic("drop_or_impute_hint")
    missing_values.check_missing_values(dataset.required_columns, dataset.unit_names, hint)
    _validate_weights_and_sizes(dataset)
    _derive_series_means_and_shares(dataset)
    return dataset


def _read_dataset_without_graph(
    layer: Layer, columns: list[Column], settings: PreprocessingOptions, is_validated: bool
) -> Dataset:
    """Return a dataset of the eligible units, with every column that the run uses but no graph."""
    roles, eligible_mask = settings.roles, layer.units.eligible_mask
    series_list = resolve_series(settings.series_options, layer)
    source_names = [name for series in series_list for name in series.source_columns]
    layer.materialize_columns(source_names)
    columns = [column for column in columns if column.name not in source_names]
    columns += [layer.read_column(name, "numeric") for name in source_names]
    clustered_names = {column.name for column in columns}
    descriptive: list[Column] = []
    if roles.describe:
        descriptive = layer.read_columns(roles.describe, settings.column_types)
    for column in descriptive:
        check_level_limit(column)
    zone_columns = _read_zone_columns(layer, settings, is_validated)
    weight = None if roles.weight is None else layer.read_numeric_or_area(roles.weight)
    sizes = layer.read_size_columns(roles.size or [])
    layer, downstream = rivers.read_downstream_rows(
        layer, settings.graph_options, is_validated=is_validated
    )
    dataset = Dataset(
        layer,
        settings,
        eligible_mask.copy(),
        columns,
        descriptive_columns=[
            column for column in descriptive if column.name not in clustered_names
        ],
        weight=weight,
        sizes=sizes,
        within=zone_columns.pop("within", None),
        constraint_columns=zone_columns,
        downstream=downstream,
        series=series_list,
    )
    dataset.transform_columns_in_place(lambda column: column.take_rows(eligible_mask))
    return dataset


def _read_zone_columns(
    layer: Layer, settings: PreprocessingOptions, is_validated: bool
) -> dict[str, Column]:
    """Return the columns that `start`, `fixed`, `together` and `within` name, by role."""
    zones: dict[str, Column] = {}
    for role in ("start", "fixed", "together", "within"):
        if name := getattr(settings.roles, role):
            start_levels = zones["start"].levels if role == "fixed" and "start" in zones else ()
            column = layer.read_column(name, "categorical", known_levels=start_levels)
            zones[role] = (
                column if is_validated else mask_and_check_zone_nodata(column, settings.nodata)
            )
    if settings.roles.start == "region" and "fixed" in zones:
        zones["fixed"] = replace_region_names_with_numbers(
            zones["fixed"], layer.find_region_table()
        )
    return zones


def _mask_nodata_and_check_missing(
    dataset: Dataset, is_validated: bool, rejects_missing: bool
) -> None:
    """Mask nodata codes. With `rejects_missing`, a missing value in a required column raises."""
    columns = [*dataset.required_columns, *dataset.descriptive_columns]
    cleaned = mask_nodata_and_check_missing(
        columns,
        dataset.unit_names,
        dataset.settings.nodata,
        has_policy=True,
        required_count=len(dataset.required_columns) if rejects_missing else 0,
        checks_codes=not is_validated,
    )
    cleaned_by_id = dict(zip(map(id, columns), cleaned, strict=True))  # a name may have two roles
    dataset.transform_columns_in_place(lambda column: cleaned_by_id.get(id(column), column))


def _build_and_set_adjacency(dataset: Dataset, is_spatial: bool) -> None:
    """Build `dataset.adjacency`, unless a non-spatial run has no polygons for its queen rule."""
    layer, graph_options = dataset.layer, dataset.settings.graph_options
    island_policy = dataset.settings.islands
    if not is_spatial and graph_options.graph_rule == "queen" and not layer.units.is_polygonal:
        return
    is_strict = is_spatial or island_policy != "separate"
    dataset.adjacency = build_graph(
        layer,
        graph_options,
        dataset.downstream,
        is_strict=is_strict,
        will_connect_islands=island_policy == "link",
    )


def _drop_units_with_missing_values(dataset: Dataset) -> None:
    is_incomplete = np.zeros(dataset.included_mask.sum(), bool)
    for column in dataset.required_columns:
        is_incomplete |= np.isnan(column.values)
    warning = build_diagnostic("units_with_missing_values", units=dataset.unit_names[is_incomplete])
    dataset.exclude_units_with_warning(is_incomplete, warning)


def _apply_bridges_islands_and_barriers(dataset: Dataset, is_spatial: bool) -> None:
    """Apply bridges, the island policy, then barriers, so that no island edge crosses a barrier."""
    if dataset.adjacency is None:
        return
    units, graph_options = dataset.layer.units, dataset.settings.graph_options
    island_policy = dataset.settings.islands
    dataset.adjacency, dataset.bridge_edges = add_bridges(
        dataset.adjacency, units, dataset.included_mask, graph_options
    )
    if island_policy == "drop":
        component_labels = graphs.label_components(dataset.adjacency)
        included_units = units.select_units(dataset.included_mask)
        is_island = ~islands.compute_largest_component_mask(component_labels, included_units)
        warning = build_diagnostic("units_disconnected", units=dataset.unit_names[is_island])
        dataset.exclude_units_with_warning(is_island, warning)
    if dataset.within:
        hint = build_diagnostic("drop_hint")
        missing_values.check_missing_values([dataset.within], dataset.unit_names, hint)
    connected_adjacency, island_edges = split_zones_and_connect_islands(
        units.select_units(dataset.included_mask),
        dataset.adjacency,
        dataset.within,
        connect_all=island_policy == "link",
        is_spatial=is_spatial,
        use_shared_borders=dataset.has_flow_graph,
    )
    if island_edges is not None:
        layer_rows = np.flatnonzero(dataset.included_mask)
        dataset.island_edges = island_edges._replace(pairs=layer_rows[island_edges.pairs])
    dataset.adjacency = apply_barriers(
        connected_adjacency, units, dataset.included_mask, graph_options, dataset.bridge_edges
    )
    if dataset.has_barriers:
        component_labels = graphs.label_components(dataset.adjacency)
        if component_labels.max() > graphs.label_components(connected_adjacency).max():
            warn(
                "barriers_split_graph",
                components=islands.build_component_sizes_diagnostic(component_labels),
            )


def _impute_required_columns_from_neighbors(dataset: Dataset) -> None:
    """Impute the required columns from neighbors, adding the fields `imputed` and `NAME_filled`."""
    dataset.added_fields["imputed"] = imputed_mask = np.zeros(dataset.included_mask.sum(), bool)
    hint = build_diagnostic("no_value_to_impute_hint")

    def impute_column(column: Column) -> Column:
        if not (missing_mask := np.isnan(column.values)).any():
            return column
        if dataset.adjacency is None:
            raise GeoclustError("imputation_needs_graph")
        imputed_column = missing_values.impute_from_neighbors(column, dataset.adjacency)
        missing_values.check_missing_values([imputed_column], dataset.unit_names, hint)
        imputed_mask[missing_mask] = True
        dataset.added_fields[f"{column.name}_filled"] = imputed_column.decode_values()
        warn("values_imputed", column=column.name, units=dataset.unit_names[missing_mask])
        return imputed_column

    dataset.transform_columns_in_place(impute_column, required_only=True)


def _validate_weights_and_sizes(dataset: Dataset) -> None:
    sizes = [("size", size) for size in dataset.sizes]
    for role, column in [("weight", dataset.weight), *sizes]:
        if column is not None:
            validate_weights_or_sizes(
                column.values, dataset.unit_names, f"The {role} {column.name!r}"
            )


def _derive_series_means_and_shares(dataset: Dataset) -> None:
    """Add each series' derived columns, and drop the source columns that they replace."""
    for series in dataset.series:
        columns_by_name = {column.name: column for column in dataset.columns}
        derived_columns = derive_series_mean_or_shares(series, columns_by_name, dataset.unit_names)
        dataset.added_fields |= {column.name: column.values for column in derived_columns}
        replaced_names = set(series.source_columns) - set(series.steps)
        remaining = [column for column in dataset.columns if column.name not in replaced_names]
        dataset.columns = [*remaining, *derived_columns]
