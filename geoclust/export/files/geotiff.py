"""The regions of raster cells as a GeoTIFF, with colors and names in a GDAL PAM sidecar."""

from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from pyproj import CRS

from geoclust import progress
from geoclust.errors import GeoclustError
from geoclust.export.files.verification import READ_SIZE, write_and_verify_checksum
from geoclust.export.legend import build_region_legend_entries
from geoclust.results.data import ResultData
from geoclust.results.tables import get_column_by_region_number
from geoclust.units.cells import CellUnits

EXTRA_BAND_PREFIXES = ("membership_", "uncertainty", "confidence")  # of columns written as bands
MAX_COLOR_TABLE_VALUE = 65_535  # a GeoTIFF color table needs a Byte or UInt16 band


def build_cells_required_error() -> GeoclustError:
    return GeoclustError("geotiff_needs_cells")


def _list_soft_clustering_band_names(result: ResultData) -> list[str]:
    return [
        name
        for name in result.run.added_columns
        if name.startswith(EXTRA_BAND_PREFIXES) and name not in result.run.means
    ]


def _build_color_table(result: ResultData) -> dict[int, tuple[int, ...]]:
    """Return RGBA by region number, with nodata (0) transparent. Empty if a number is too large."""
    colors = {
        number: (*bytes.fromhex(color[1:]), 255)
        for number, color in get_column_by_region_number(result, "color").items()
    }
    return {0: (0, 0, 0, 0), **colors} if max(colors) <= MAX_COLOR_TABLE_VALUE else {}


def write_region_raster(result: ResultData, path: Path) -> None:
    """Write the region numbers as band 1, followed by any membership and confidence bands.

    All bands of a GeoTIFF share one data type, so with extra bands the regions are Float32 too.
    The file is encoded in memory, because GDAL raises no exception when a write to disk fails.
    """
    from rasterio.io import MemoryFile

    if not isinstance(cells := result.spatial_units, CellUnits):
        raise build_cells_required_error()
    grid = cells.grid
    extra_bands = _list_soft_clustering_band_names(result)
    if extra_bands:
        dtype = np.dtype(np.float32)
    else:
        dtype = np.min_scalar_type(max(get_column_by_region_number(result, "color")))
    nodata = np.nan if extra_bands else 0
    layout = {"height": grid.n_rows, "width": grid.n_columns, "count": 1 + len(extra_bands)}
    creation_options = {
        "compress": "deflate",
        "tiled": True,
        "interleave": "band",
        "bigtiff": "if_safer",
    }
    with progress.track_step("Writing the GeoTIFF"), MemoryFile() as memory_file:
        with memory_file.open(
            driver="GTiff",
            crs=grid.crs,
            transform=grid.affine,
            dtype=dtype,
            nodata=nodata,
            **layout,
            **creation_options,
        ) as file:
            if not extra_bands and (color_table := _build_color_table(result)):
                file.write_colormap(1, color_table)
            for band, name in enumerate(["region", *extra_bands], 1):
                values = result.units[name].to_numpy(dtype, na_value=nodata)
                file.write(cells.to_raster(values, nodata), band)
                file.set_band_description(band, name)
        write_and_verify_checksum(path, iter(partial(memory_file.read, READ_SIZE), b""))


def write_aux_xml(result: ResultData, path: Path) -> None:
    """Write GDAL's PAM sidecar (NAME.tif.aux.xml), since a GeoTIFF cannot store category names."""
    dataset = ElementTree.Element("PAMDataset")
    if isinstance(cells := result.spatial_units, CellUnits) and cells.grid.crs:
        # GeoTIFF keys cannot encode every CRS, such as a rotated pole.
        ElementTree.SubElement(dataset, "SRS").text = CRS(cells.grid.crs).to_wkt()
    band = ElementTree.SubElement(dataset, "PAMRasterBand", band="1")
    if color_table := _build_color_table(result):
        ElementTree.SubElement(band, "ColorInterp").text = "Palette"
        category_names = ElementTree.SubElement(band, "CategoryNames")
        color_entries = ElementTree.SubElement(band, "ColorTable")
        labels_by_region = {
            number: label for number, label, _ in build_region_legend_entries(result)
        }
        for number in range(max(color_table) + 1):
            label = labels_by_region.get(number, "" if number else "No region")
            label = "".join(filter(str.isprintable, label))
            ElementTree.SubElement(category_names, "Category").text = label
            channels = enumerate(color_table.get(number, color_table[0]), 1)
            attributes = {f"c{channel}": str(value) for channel, value in channels}
            ElementTree.SubElement(color_entries, "Entry", attributes)
    write_and_verify_checksum(path, [ElementTree.tostring(dataset, "utf-8")])
