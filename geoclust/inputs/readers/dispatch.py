"""Opening a source as a `Layer`, with the reader for its format."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import geopandas as gpd
import pandas as pd
import pyproj

from geoclust import progress
from geoclust.errors import GeoclustError, warn
from geoclust.inputs import frames
from geoclust.inputs.layer import Layer
from geoclust.inputs.lazy_columns import (
    check_raster_packages_installed,
    is_raster_path,
    parse_raster_option,
)
from geoclust.inputs.readers import auxiliary, coordinates, vector_files
from geoclust.inputs.readers.table import RawTable, join_table_by_id, read_table
from geoclust.inputs.readers.table_files import TABLE_SUFFIXES
from geoclust.messages import Diagnostic, build_diagnostic
from geoclust.options.settings import ReadOptions
from geoclust.type_aliases import Source
from geoclust.units.factory import build_units


def open_layer(source: Source, read_options: ReadOptions) -> Layer:
    """Return `source` as a `Layer`, with the lazy columns of `read_options.raster`."""
    crs = coordinates.parse_crs(read_options.crs)
    if not (is_raster_path(source) or read_options.raster):
        return _open_vector_layer(source, read_options, crs)
    check_raster_packages_installed()
    from geoclust.inputs.readers.raster.opening import open_raster_columns

    open_source = _open_raster_layer if is_raster_path(source) else _open_vector_layer
    layer = open_source(source, read_options, crs)
    raster_columns = open_raster_columns(layer.units, layer.unit_names, read_options, crs)
    return layer.add_lazy_columns(raster_columns)


def list_auxiliary_sources(read_options: ReadOptions) -> list[object]:
    """Return the values of the options `join`, `mask` and `raster`, which may be paths."""
    raster_paths = parse_raster_option(read_options.raster).values()
    return [read_options.join, read_options.mask, *raster_paths]


def _open_raster_layer(source: Source, read_options: ReadOptions, crs: pyproj.CRS | None) -> Layer:
    from geoclust.inputs.readers.raster.opening import open_cell_units_and_bands

    for option in ("id", "join", "x", "y"):
        if getattr(read_options, option) is not None:
            raise GeoclustError("option_requires_vector_input", option=option)
    with progress.track_step(progress.Phase.READ):
        path = vector_files.validate_input_path(source)
        cells, bands = open_cell_units_and_bands(path, read_options, crs)
    decimal, encoding = read_options.decimal, read_options.encoding
    layer = Layer(cells.to_table(), cells, None, cells.names, decimal, {}, encoding=encoding)
    return layer.add_lazy_columns(bands)


def _open_vector_layer(source: Source, read_options: ReadOptions, crs: pyproj.CRS | None) -> Layer:
    """Return the `Layer` of a vector dataset, a table or a frame, after the join and the mask."""
    if read_options.cell_size is not None:
        raise GeoclustError("cell_size_requires_raster")
    with progress.track_step(progress.Phase.READ):
        frame, aliases = _read_source_frame(source, read_options)
        frame = frames.normalize_dtypes(frames.deduplicate_column_names(frame))
    if not len(frame):
        raise GeoclustError("input_without_rows")
    unit_ids = None if read_options.id is None else frames.read_unit_ids(frame, read_options.id)
    if read_options.join is not None:
        if unit_ids is None:
            raise GeoclustError("join_requires_id")
        original_columns = frame.columns
        table = _read_join_table(read_options.join, read_options, unit_ids)
        frame = join_table_by_id(frame, unit_ids, table, read_options.decimal)
        # A column that the join renamed keeps its alias.
        aliases = {
            new_name: aliases[old_name]
            for old_name, new_name in zip(original_columns, frame, strict=False)
            if old_name in aliases
        }
    if unit_ids is not None:
        unit_names = unit_ids
    elif isinstance(source, pd.DataFrame):
        unit_names = frame.index.to_flat_index()
    else:
        unit_names = pd.RangeIndex(1, len(frame) + 1, name="row")
    if read_options.x is not None or read_options.y is not None:
        frame = coordinates.add_point_geometry(frame, read_options, crs)
    elif crs is not None and isinstance(frame, gpd.GeoDataFrame):
        if frame.crs is None:
            frame = frame.set_crs(crs)
        # With rasters, `crs` may apply to one of them.
        elif not (read_options.raster or frame.crs.equals(crs, ignore_axis_order=True)):
            raise GeoclustError("crs_already_defined", crs=frame.crs.name)
    if read_options.nodata != []:  # an empty list declares that no value is a nodata code
        frame = coordinates.mask_null_island(frame, unit_names)
    units = build_units(frame)
    if not units.eligible_mask.any():
        raise GeoclustError("all_geometries_empty")
    units.validate_coordinates(unit_names)
    if read_options.mask is not None:
        has_geometry = units.eligible_mask
        mask = auxiliary.read_mask_geometry(read_options.mask, units.geometries.crs)
        units = build_units(frame, mask.item())
        if not units.eligible_mask.any():
            raise GeoclustError("mask_excludes_all_units")
        if (is_outside := has_geometry & ~units.eligible_mask).any():
            warn("units_outside_mask", units=unit_names[is_outside])
    return Layer(
        frame,
        units,
        unit_ids,
        unit_names,
        read_options.decimal,
        dict(aliases),
        iter_related_tables=partial(
            _iter_join_and_sibling_tables, source, read_options, unit_names
        ),
        encoding=read_options.encoding,
        case_sensitive_patterns=read_options.categorical or [],
    )


def _iter_join_and_sibling_tables(
    source: Source, read_options: ReadOptions, unit_ids: pd.Index
) -> Iterator[tuple[Diagnostic, pd.DataFrame]]:
    """Yield (title, frame) for the join table, then for the other layers of `source`."""
    if read_options.join is not None:
        join_table = _read_join_table(read_options.join, read_options, unit_ids)
        cells = join_table.cells if isinstance(join_table, RawTable) else join_table
        yield build_diagnostic("joined_table_title"), cells
    if not isinstance(source, pd.DataFrame | gpd.GeoSeries):
        path = vector_files.validate_input_path(source)
        yield from vector_files.iter_other_layers_with_titles(path, read_options.layer)


def _read_join_table(
    table: Source, read_options: ReadOptions, unit_ids: pd.Index
) -> pd.DataFrame | RawTable:
    if isinstance(table, pd.DataFrame):
        is_id_in_index = (
            read_options.id in table.index.names and read_options.id not in table.columns
        )
        return frames.normalize_dtypes(
            table.reset_index(read_options.id) if is_id_in_index else table
        )
    path = vector_files.validate_input_path(table)
    id_keys = set(frames.to_id_keys(unit_ids))
    return read_table(path, read_options.id, read_options.encoding, read_options.sheet, id_keys)


def _read_source_frame(source: Source, read_options: ReadOptions) -> vector_files.SourceFrame:
    if isinstance(source, gpd.GeoSeries):
        return vector_files.SourceFrame(gpd.GeoDataFrame(geometry=source))
    if isinstance(source, pd.DataFrame):
        return vector_files.SourceFrame(source)
    path = vector_files.validate_input_path(source)
    if path.suffix.lower() in TABLE_SUFFIXES:
        table = read_table(path, read_options.id, read_options.encoding, read_options.sheet)
        frame = table.to_typed_frame(read_options.decimal, text_column=read_options.id)
        return vector_files.SourceFrame(frame.reset_index(drop=True))
    if read_options.encoding and read_options.join is not None:
        # `encoding` is for the join table, unless the layer cannot be read without it.
        with suppress(GeoclustError):
            return vector_files.read_layer(path, read_options.layer, None, read_options.id)
    return vector_files.read_layer(path, read_options.layer, read_options.encoding, read_options.id)
