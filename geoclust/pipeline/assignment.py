"""Reading new units with a fit's options, and assigning them by nearest mean or by location."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from sklearn.metrics import euclidean_distances

from geoclust import graphs
from geoclust.compute import make_batch_slices, parallel_map
from geoclust.errors import GeoclustError, collect_warnings, warn
from geoclust.inputs.columns import Column
from geoclust.inputs.layer import Layer
from geoclust.inputs.lazy_columns import is_raster_path, parse_raster_option
from geoclust.inputs.preprocessing.features import (
    Features,
    build_feature_matrix,
    scale_weights_to_mean_one,
)
from geoclust.inputs.preprocessing.series import encode_with_series
from geoclust.inputs.preprocessing.smoothing import NeighborhoodMeans
from geoclust.inputs.readers.auxiliary import read_auxiliary_geometries
from geoclust.inputs.readers.dispatch import open_layer
from geoclust.messages import Diagnostic, build_diagnostic
from geoclust.options.settings import PreprocessingOptions, ReadOptions
from geoclust.pipeline.dataset import Dataset, build_dataset
from geoclust.pipeline.region_table import FieldArrays
from geoclust.results.data import ResultData
from geoclust.tree import Tree
from geoclust.type_aliases import Source
from geoclust.units.base import Units
from geoclust.units.cells import CellUnits
from geoclust.units.vector import PolygonUnits

ApplyOptions = Mapping[str, object]  # the options that the user passed to `apply`

# A new unit is `unlike` if, for every region, its distance to the region's mean exceeds this
# quantile of the distances of the region's fitted units.
TYPICAL_DISTANCE_QUANTILE = 0.99
DISTANCES_PER_BATCH = 4_000_000  # limits the memory of the unit-by-region distance matrix
MIN_OVERLAP_FRACTION = 1e-6  # of a unit; a smaller overlap is only a shared boundary


@dataclass(frozen=True)
class Assignment:
    """The regions of new units. `labels` index the fit's `regions`, or the leaves of `tree`."""

    dataset: Dataset
    labels: np.ndarray
    unit_fields: FieldArrays = field(default_factory=dict)
    tree: Tree | None = None
    means: NeighborhoodMeans = field(default_factory=dict)
    mean_columns: Sequence[Column] = ()


def inherit_read_options_and_open_layer(
    source: Source, fitted: ResultData, overrides: ApplyOptions
) -> tuple[ReadOptions, Layer]:
    """Return the read options and the layer of `source`, inheriting the fit's that apply to it."""
    fitted_options = fitted.run.read_options
    read_options = replace(
        ReadOptions.from_options({}),
        decimal=fitted_options.decimal,
        categorical=fitted_options.categorical,
        numeric=fitted_options.numeric,
        nodata=fitted_options.nodata,
        size=fitted_options.size,
        weight=fitted_options.weight,
        cell_size=fitted_options.cell_size if is_raster_path(source) else None,
    )
    overridden_options = read_options.replace_options(overrides)
    if _has_fitted_coordinate_columns(source, fitted_options, overridden_options):
        read_options = replace(
            read_options, x=fitted_options.x, y=fitted_options.y, crs=fitted_options.crs
        )
    read_options = read_options.replace_options(overrides)
    layer = open_layer(source, read_options)
    if fitted.run.grid is not None and is_raster_path(source):
        fitted_names = [column.name for column in fitted.run.columns]
        if layer.lazy_columns[0].names == [Path(source).stem]:  # else the band has its own name
            raster_names = parse_raster_option(fitted_options.raster)
            layer = _rename_band_to_fitted_column(layer, fitted_names, raster_names)
    return read_options, layer


def _has_fitted_coordinate_columns(
    source: Source, fitted_options: ReadOptions, read_options: ReadOptions
) -> bool:
    """Return whether `source` is a table without geometry that has the fit's `x` and `y`."""
    if fitted_options.x is None or read_options.x is not None or is_raster_path(source):
        return False
    with collect_warnings(quiet=True):
        layer = open_layer(source, replace(read_options, raster=None, mask=None))
    coordinate_names = {fitted_options.x, fitted_options.y}
    return not layer.units.has_geometry and coordinate_names <= set(layer.columns)


def _rename_band_to_fitted_column(
    layer: Layer, fitted_names: list[str], raster_names: Collection[str]
) -> Layer:
    """Return `layer` with its only band renamed to the only fitted column that it lacks.

    A single band is named after its file, so its name differs between the fit and the new raster.
    """
    missing_names = [
        name for name in fitted_names if name not in layer.columns and name not in raster_names
    ]
    bands = layer.lazy_columns[0].names
    if len(missing_names) == len(bands) == 1 and bands[0] not in fitted_names:
        warn("band_renamed", column=missing_names[0])
        return layer.rename_band(missing_names[0])
    return layer


def inherit_missing_and_series_options(fitted: ResultData) -> PreprocessingOptions:
    """Return the default options, with the fit's `nodata`, `missing` and series."""
    stored = fitted.run.preprocessing_options
    return replace(
        PreprocessingOptions.from_options({}),
        nodata=stored.nodata,
        missing=stored.missing,
        series_options=stored.series_options,
    )


def read_new_columns_as_fitted(
    fitted: ResultData, layer: Layer, names: Collection[str]
) -> list[Column]:
    """Return the fitted columns `names` from `layer`, with the fit's kinds and level order.

    The columns of a series are omitted, because `build_dataset` reads them.
    """
    series_names = {name for series in fitted.run.series for name in series.columns}
    selected_names = set(names) - series_names
    profiles = [
        profile
        for profile in fitted.run.column_profiles
        if profile.name in selected_names and not profile.is_descriptive
    ]
    layer.materialize_columns([profile.name for profile in profiles])
    columns = []
    for profile in profiles:
        if profile.name not in layer.columns:
            _raise_if_column_came_from_raster(profile.name, fitted)
        kind = "numeric" if profile.level_shares is None else "categorical"
        levels = profile.level_shares or ()
        column = layer.read_column(profile.name, kind, known_levels=levels)
        columns.append(column.move_levels_to_front(levels))
    return columns


def _raise_if_column_came_from_raster(column: str, fitted: ResultData) -> None:
    """Raise GeoclustError if the fit computed `column` from a file in its option `raster`."""
    for name, file in parse_raster_option(fitted.run.read_options.raster).items():
        if column == name or column.startswith(f"{name}_"):
            raise GeoclustError(
                "fitted_raster_required", column=column, file=file, raster=f"{name}={file}"
            )


def check_fitted_range_and_flag_outliers(fitted: ResultData, dataset: Dataset) -> np.ndarray:
    """Return a mask of the new units that have a value far outside those of the fit.

    A number is far outside if it is more than one standard deviation beyond the fitted range, and
    a category if the fit never saw it. Raises GeoclustError if most units have such a value.
    """
    profiles = {profile.name: profile for profile in fitted.run.column_profiles}
    extrapolated_mask = np.zeros(len(dataset.unit_names), bool)
    differences = []
    for column in dataset.columns:
        fitted_column = fitted.input_columns.read_profiled_column(profiles[column.name])
        is_outside = _flag_values_far_outside_fitted_range(column, fitted_column)
        extrapolated_mask |= is_outside
        if is_outside.any():
            outliers = column.take_rows(is_outside)
            differences.append(_describe_range_mismatch(outliers, fitted_column))
    if extrapolated_mask.mean() > 0.5:
        raise GeoclustError(
            "values_outside_fit",
            units=dataset.unit_names[extrapolated_mask],
            differences=differences,
        )
    return extrapolated_mask


def _flag_values_far_outside_fitted_range(column: Column, fitted_column: Column) -> np.ndarray:
    if column.levels:
        is_seen = np.isin(column.levels, fitted_column.list_present_levels())
        return ~is_seen[column.to_codes()]
    fitted_values = fitted_column.values
    margin = np.nanstd(fitted_values) or np.inf  # the fit ignored a constant column
    is_below = column.values < np.nanmin(fitted_values) - margin
    is_above = column.values > np.nanmax(fitted_values) + margin
    return is_below | is_above


def _describe_range_mismatch(column: Column, fitted_column: Column) -> Diagnostic:
    if column.levels:
        levels, fitted_levels = column.list_present_levels(), fitted_column.list_present_levels()
        return build_diagnostic(
            "levels_outside_fit", column=column.name, levels=levels, fitted_levels=fitted_levels
        )
    return build_diagnostic(
        "range_outside_fit",
        column=column.name,
        low=np.nanmin(column.values),
        high=np.nanmax(column.values),
        fitted_low=np.nanmin(fitted_column.values),
        fitted_high=np.nanmax(fitted_column.values),
    )


def assign_by_nearest_mean(fitted: ResultData, layer: Layer, overrides: ApplyOptions) -> Assignment:
    """Assign each unit to the region whose mean is nearest in the fit's feature space."""
    features, fitted_labels = _rebuild_fitted_features_and_labels(fitted)
    means = graphs.compute_weighted_group_means(features.matrix, features.weights, fitted_labels)
    fitted_distances = np.linalg.norm(features.matrix - means[fitted_labels], axis=1)
    radii = np.array(
        [
            np.quantile(fitted_distances[rows], TYPICAL_DISTANCE_QUANTILE, method="higher")
            for rows in graphs.group_rows_by_label(fitted_labels, len(means))
        ]
    )

    preprocessing = inherit_missing_and_series_options(fitted).replace_options(overrides)
    names = [encoder.name for encoder in features.encoders]
    columns = read_new_columns_as_fitted(fitted, layer, names)
    dataset = build_dataset(layer, columns, preprocessing, is_spatial=False)
    outlier_mask = check_fitted_range_and_flag_outliers(fitted, dataset)
    columns_by_name = {column.name: column for column in dataset.columns}
    matrix = build_feature_matrix(features.encoders, [columns_by_name[name] for name in names])

    labels = np.empty(len(matrix), int)
    for batch in make_batch_slices(len(matrix), DISTANCES_PER_BATCH // len(means) + 1):
        distances = euclidean_distances(matrix[batch], means)
        labels[batch] = distances.argmin(axis=1)
        outlier_mask[batch] |= (distances > radii + 1e-6).all(axis=1)
    nearest_distances = np.linalg.norm(matrix - means[labels], axis=1)
    nonempty_regions = np.unique(fitted.region_indices[fitted.region_indices >= 0])
    unit_fields = {"distance": nearest_distances, "unlike": outlier_mask}
    return Assignment(dataset, nonempty_regions[labels], unit_fields)


def _rebuild_fitted_features_and_labels(fitted: ResultData) -> tuple[Features, np.ndarray]:
    """Return the features and consecutive labels of the fitted units that have a region."""
    run, input_columns = fitted.run, fitted.input_columns
    has_region = fitted.region_indices >= 0
    profiles = {profile.name: profile for profile in run.column_profiles}
    if not run.columns or run.params.get("by"):
        raise GeoclustError("likeness_without_columns")
    columns = [
        input_columns.read_profiled_column(profiles[column.name]).take_rows(has_region)
        for column in run.columns
    ]
    weights = scale_weights_to_mean_one(input_columns.read_unit_weights()[has_region])
    unit_names = fitted.units.index[has_region]
    with collect_warnings(quiet=True):  # the fit has already issued them
        features = encode_with_series(columns, weights, unit_names, run.scaling_options, run.series)
    _, labels = np.unique(fitted.region_indices[has_region], return_inverse=True)
    return features, labels


def assign_by_location(fitted: ResultData, layer: Layer, overrides: ApplyOptions) -> Assignment:
    """Assign each unit to the region that overlaps it most, and exclude those outside all."""
    if not (layer.units.has_geometry and fitted.spatial_units.has_geometry):
        raise GeoclustError("place_without_geometry")
    preprocessing = PreprocessingOptions.from_options(overrides)
    dataset = build_dataset(layer, [], preprocessing, is_spatial=False)
    units = layer.units.select_units(dataset.included_mask)
    labels, fractions = _find_max_overlap_regions_and_fractions(
        units, _reproject_primary_region_geometries(fitted, units)
    )
    has_region = labels >= 0
    if not has_region.any():
        raise GeoclustError("all_units_outside_regions")
    warning = build_diagnostic("units_outside_regions", units=dataset.unit_names[~has_region])
    dataset.exclude_units_with_warning(~has_region, warning)
    has_extent = units.is_polygonal and not isinstance(units, CellUnits)
    unit_fields = {"overlap": fractions[has_region].round(6)} if has_extent else {}
    return Assignment(dataset, labels[has_region], unit_fields)


def _reproject_primary_region_geometries(fitted: ResultData, units: Units) -> np.ndarray:
    """Return each region's geometry in the CRS of `units`, without its secondary members."""
    geometries = fitted.regions.geometry
    if "all_regions" in fitted.run.added_columns:
        region_rows = graphs.group_rows_by_label(fitted.region_indices + 1, fitted.k + 1)[1:]
        geometries = fitted.spatial_units.dissolve_regions(region_rows, None, 0).units.geometries
    reprojected = read_auxiliary_geometries(geometries, "result", units.crs)
    return PolygonUnits(reprojected).valid_geometries.to_numpy()


def _find_max_overlap_regions_and_fractions(
    units: Units, region_geometries: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each unit's region index (-1 for none) and the fraction of the unit inside it.

    A cell is represented by its center.
    """
    if isinstance(units, CellUnits):
        labels = _find_regions_containing_cell_centers(units, region_geometries)
        return labels, np.ones(len(labels))
    geometries = units.valid_geometries.to_numpy()
    spatial_index = shapely.STRtree(geometries)

    def compute_overlaps(region: int) -> pd.DataFrame:
        polygon = region_geometries[region]
        rows = spatial_index.query(polygon, "intersects")
        fractions = np.ones(len(rows))
        is_partial = ~np.isin(rows, spatial_index.query(polygon, "covers"))
        fractions[is_partial] = [
            _compute_overlap_fraction(geometry, polygon)
            for geometry in geometries[rows[is_partial]]
        ]
        return pd.DataFrame({"region": region, "fraction": fractions}, rows)

    overlaps = pd.concat(parallel_map(compute_overlaps, range(len(region_geometries))))
    overlaps = overlaps[overlaps["fraction"] > MIN_OVERLAP_FRACTION]
    overlaps = overlaps.sort_values("fraction", ascending=False, kind="stable")
    largest = overlaps[~overlaps.index.duplicated()].reindex(range(len(geometries)))
    return largest["region"].fillna(-1).to_numpy(int), largest["fraction"].to_numpy()


def _find_regions_containing_cell_centers(
    cells: CellUnits, region_geometries: np.ndarray
) -> np.ndarray:
    """Return the index of the region that contains each cell's center, or -1."""
    x, y = cells.compute_centroids().T
    labels = np.full(len(x), -1)
    for region, polygon in enumerate(region_geometries):
        west, south, east, north = shapely.bounds(polygon)
        candidates = np.flatnonzero((x >= west) & (x <= east) & (y >= south) & (y <= north))
        shapely.prepare(polygon)
        is_inside = shapely.intersects_xy(polygon, x[candidates], y[candidates])
        labels[candidates[is_inside]] = region
    return labels


def _compute_overlap_fraction(geometry: shapely.Geometry, polygon: shapely.Geometry) -> float:
    """Return the fraction of the area, length or points of `geometry` that is in `polygon`."""
    intersection = shapely.intersection(geometry, polygon)
    if geometry.area:
        return intersection.area / geometry.area
    if geometry.length:
        return intersection.length / geometry.length
    return shapely.get_num_coordinates(intersection) / shapely.get_num_coordinates(geometry)


def copy_fitted_geometry_and_measures(
    regions: gpd.GeoDataFrame, fitted: ResultData
) -> gpd.GeoDataFrame:
    """Return `regions` with the geometry, area and compactness of the fit's regions.

    Points that were assigned by location do not define territories of their own.
    """
    measures = fitted.regions.filter(["area_km2", "area", "compactness"])
    geometries = read_auxiliary_geometries(fitted.regions.geometry, "result", regions.crs)
    return regions.assign(**dict(measures.items())).set_geometry(geometries.array)
