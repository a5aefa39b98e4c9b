"""The table `regions`: sizes, geometry, drainage, column profiles and colors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from geoclust import graphs
from geoclust.evaluation.profiles import (
    ColumnProfile,
    build_column_profile,
    compute_region_means_or_modes,
    compute_region_z_scores,
)
from geoclust.export.legend import PALETTE, assign_region_colors
from geoclust.graphs import Adjacency
from geoclust.hydrology.drainage import (
    RegionFlow,
    build_drainage_table,
    compute_drainage_between_regions,
    format_region_flows,
)
from geoclust.inputs.frames import make_unique_name, to_id_keys
from geoclust.inputs.preprocessing.encoding import Encoder, NumericEncoder
from geoclust.pipeline.dataset import Dataset
from geoclust.results.naming import format_default_region_name
from geoclust.units.base import Units
from geoclust.units.parts import PartCounts

FieldArrays = dict[str, np.ndarray]  # the columns of a table, by name
MULTIPART_CAUSES = ("corner", "exclave", "link")  # the values in the column `joined_by`


def build_region_table_profiles_and_flows(
    dataset: Dataset,
    labels: np.ndarray,
    region_numbers: np.ndarray,
    region_rows: list[np.ndarray],
    adjacency: Adjacency | None,
) -> tuple[pd.DataFrame, list[ColumnProfile], list[RegionFlow]]:
    """Return the table `regions`, each column's overall profile, and the flows between regions.

    Geometries and areas come from `region_rows`, which may overlap, and all else from `labels`.
    `region_rows` and `adjacency` index all rows of the layer.
    """
    units, k = dataset.layer.units, len(region_rows)
    graph_options = dataset.settings.graph_options
    contiguity = adjacency if graph_options.is_contiguity else None
    dissolved, parts, compactness = units.dissolve_regions(
        region_rows, contiguity, graph_options.tolerance
    )
    area_field = "area_km2" if units.is_georeferenced else "area"
    table: FieldArrays = {
        "region": region_numbers,
        "name": np.array([format_default_region_name(number) for number in region_numbers]),
        "n_units": np.bincount(labels, minlength=k),
        "size": np.bincount(labels, dataset.sizes[0].values if dataset.sizes else None, k),
    }
    if len(dataset.sizes) > 1:
        for size in dataset.sizes:
            table[f"size_{size.name}"] = np.bincount(labels, size.values, k)
    if units.areas[dataset.included_mask].any():
        table[area_field] = np.array([units.areas[rows].sum() for rows in region_rows])
    elif dissolved.areas.any():  # the territories of points
        table[area_field] = dissolved.areas
    if compactness is not None:
        table["compactness"] = compactness
    if dataset.adjacency is not None:
        table["pieces"] = graphs.count_region_components(dataset.adjacency, labels, k)
    if parts is not None:
        table["parts"] = parts.counts
        causes = _classify_multipart_causes(
            dataset, labels, region_rows, parts, table.get("pieces")
        )
        if causes.any():
            table["joined_by"] = np.array([cause or None for cause in causes])
    flows = _add_drainage_fields_and_compute_flows(table, dataset, labels, area_field)
    profiles = _add_statistics_and_build_profiles(table, dataset, labels, k)
    coloring_adjacency = _build_coloring_adjacency(dataset, labels, dissolved, k)
    table["color"] = np.array(assign_region_colors(k, coloring_adjacency))
    return dissolved.attach_geometry(pd.DataFrame(table)), profiles, flows


def _classify_multipart_causes(
    dataset: Dataset,
    labels: np.ndarray,
    region_rows: list[np.ndarray],
    parts: PartCounts,
    component_counts: np.ndarray | None,
) -> np.ndarray:
    """Return why each region has more polygon parts than components, such as "corner,exclave"."""
    k, graph_options = len(region_rows), dataset.settings.graph_options
    has_overlaps = sum(map(len, region_rows)) > len(labels)
    if component_counts is None or has_overlaps:
        return np.zeros(k, object)
    excess_counts = parts.counts - component_counts
    if graph_options.is_contiguity:
        edge_counts = _count_added_edges_within_regions(dataset, labels, k)
    else:
        edge_counts = excess_counts - parts.exclave_counts
    is_queen = graph_options.graph_rule == "queen"
    corner_counts = (excess_counts - parts.exclave_counts - edge_counts) * is_queen
    cause_counts = np.array([corner_counts, parts.exclave_counts, edge_counts]).T
    cause_counts = cause_counts * (excess_counts[:, None] > 0)
    causes = [",".join(np.compress(counts > 0, MULTIPART_CAUSES)) for counts in cause_counts]
    return np.array(causes, object)


def _count_added_edges_within_regions(dataset: Dataset, labels: np.ndarray, k: int) -> np.ndarray:
    """Return, for each region, the number of bridge and island edges with both endpoints in it."""
    edges = dataset.bridge_edges
    if dataset.island_edges:
        edges = np.hstack([edges, dataset.island_edges.pairs])
    edges = edges[:, dataset.included_mask[edges].all(axis=0)]
    source_labels, target_labels = labels[np.cumsum(dataset.included_mask)[edges] - 1]
    return np.bincount(source_labels[source_labels == target_labels], minlength=k)


def _add_drainage_fields_and_compute_flows(
    table: FieldArrays, dataset: Dataset, labels: np.ndarray, area_field: str
) -> list[RegionFlow]:
    """Add the drainage columns to `table`, and return the flows; none without `downstream`."""
    if dataset.downstream is None:
        return []
    region_numbers, areas = table["region"], dataset.layer.units.areas
    layer_labels = np.full(len(dataset.included_mask), -1)
    layer_labels[dataset.included_mask] = labels
    unit_ids = to_id_keys(dataset.layer.unit_names)
    drainage = build_drainage_table(
        dataset.downstream, layer_labels, region_numbers, unit_ids, areas
    )
    upstream_areas = drainage.pop("upstream_area")
    table.update(drainage.items())
    flows = compute_drainage_between_regions(
        dataset.downstream, layer_labels, region_numbers, areas
    )
    table["drainage"] = np.array(format_region_flows(flows, region_numbers), object)
    if areas.any():
        table[f"upstream_{area_field}"] = upstream_areas
    return flows


def _add_statistics_and_build_profiles(
    table: FieldArrays, dataset: Dataset, labels: np.ndarray, k: int
) -> list[ColumnProfile]:
    """Add each column's statistics by region to `table`, and return the columns' profiles."""
    weights = dataset.weights
    areas = dataset.layer.units.areas[dataset.included_mask]
    profiles = []
    for index, column in enumerate([*dataset.columns, *dataset.descriptive_columns]):
        is_descriptive = index >= len(dataset.columns)
        statistics = compute_region_means_or_modes(column, weights, labels, k)
        if areas.any():
            by_area = compute_region_means_or_modes(column, areas, labels, k)
            statistics |= {f"area_{name}": by_area[name] for name in by_area if name != "share"}
        if is_descriptive:
            has_value = ~np.isnan(column.values) & (weights > 0)
            statistics["n"] = np.bincount(labels[has_value], minlength=k)
        fields = {}
        for statistic, values in statistics.items():
            fields[statistic] = make_unique_name(f"{statistic}_{column.name}", table)
            table[fields[statistic]] = values
        profiles.append(build_column_profile(column, weights, is_descriptive, fields))
    return profiles


def _build_coloring_adjacency(
    dataset: Dataset, labels: np.ndarray, dissolved: Units, k: int
) -> Adjacency | None:
    """Return the pairs of regions that need different colors: adjacent, or touching on the map."""
    region_adjacency = None
    if dataset.adjacency is not None:
        region_adjacency = graphs.build_region_adjacency(dataset.adjacency, labels, k)
    has_all_contacts = (
        dataset.settings.graph_options.is_contiguity
        and dataset.within is None
        and not dataset.has_barriers
    )
    if has_all_contacts or not dissolved.has_geometry:
        return region_adjacency
    sources, targets = dissolved.geometries.sindex.query(dissolved.geometries, "intersects")
    contacts = graphs.from_edges(k, sources, targets)
    return contacts if region_adjacency is None else region_adjacency + contacts


def add_transformed_z_scores(
    profiles: list[ColumnProfile], encoders: Sequence[Encoder], dataset: Dataset, labels: np.ndarray
) -> list[ColumnProfile]:
    """Return `profiles` with the regions' z-scores of each transformed column.

    The method clustered the transformed values, so those decide which features are distinctive.
    """
    columns = {column.name: column for column in dataset.columns}
    z_scores = {}
    for encoder in encoders:
        if isinstance(encoder, NumericEncoder) and encoder.transform.name:
            transformed = encoder.transform.transform_column(columns[encoder.name])
            z_scores[encoder.name] = compute_region_z_scores(transformed, dataset.weights, labels)
    return [
        replace(profile, transformed_z_scores=z_scores.get(profile.name)) for profile in profiles
    ]


def copy_names_and_colors(regions: pd.DataFrame, previous_regions: pd.DataFrame) -> pd.DataFrame:
    """Return `regions` with the name and color that each number has in `previous_regions`.

    A new region number gets an unused color.
    """
    styles = previous_regions.reindex(columns=["region", "name", "color"]).drop_duplicates("region")
    styles = styles.set_index("region").reindex(regions["region"]).reset_index(drop=True)
    previous_colors = styles["color"].astype("string")
    previous_colors = previous_colors.where(
        previous_colors.str.fullmatch("#[0-9a-fA-F]{6}", na=False)
    )
    unused_colors = iter([color for color in PALETTE if color not in set(previous_colors.dropna())])
    colors = [
        next(unused_colors, default) if pd.isna(previous) else previous
        for previous, default in zip(previous_colors, regions["color"], strict=True)
    ]
    names = [
        default if pd.isna(previous) else str(previous)
        for previous, default in zip(styles["name"], regions["name"], strict=True)
    ]
    return regions.assign(name=names, color=colors)
