"""Passing raster layers to geoclust, and naming the columns that it derives from them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from osgeo import gdal
from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingUtils,
    QgsRasterFileWriter,
    QgsRasterLayer,
    QgsRasterNuller,
    QgsRasterPipe,
)

from .errors import PluginError
from .layers import get_netcdf_variable, get_source_path

# geoclust reads these formats directly. Any other is converted to GeoTIFF.
_SUPPORTED_SUFFIXES = (".tif", ".tiff", ".nc", ".nc4", ".vrt", ".asc", ".img")
_GENERIC_DESCRIPTION = re.compile(r"((band|layer)[ _]?\d+)?", re.IGNORECASE)


def get_raster_layers(
    algorithm: QgsProcessingAlgorithm, name: str, parameters: dict, context: QgsProcessingContext
) -> list[QgsRasterLayer]:
    """Return the layers of parameter `name`. Raises `PluginError` if one is not a valid raster."""
    layers = algorithm.parameterAsLayerList(parameters, name, context)
    value = parameters[name]
    # Processing silently omits the layers that it cannot open.
    expected_count = len(value) if isinstance(value, list) else 0
    are_all_rasters = all(isinstance(layer, QgsRasterLayer) for layer in layers)
    if len(layers) < expected_count or not are_all_rasters:
        label = algorithm.parameterDefinition(name).description()
        raise PluginError(f'One of "{label}" cannot be opened as a raster. Choose them again.')
    return layers


def _sanitize_layer_name(layer: QgsRasterLayer) -> str:
    """Return the layer's name without characters that geoclust parses as a list, glob or path."""
    return re.sub(r"\W+", "_", layer.name()).strip("_") or "raster"


def get_or_export_raster_file(
    layer: QgsRasterLayer, context: QgsProcessingContext
) -> tuple[str, str]:
    """Return the path and NetCDF variable (or "") of a file with the data of `layer`.

    A temporary copy is exported if the format is unsupported, or if the layer overrides the file's
    CRS or nodata codes.
    """
    if layer.providerType() != "gdal" or not layer.isValid():
        raise PluginError(
            f"The raster {layer.name()} is not read from a file. Save it as a GeoTIFF first, with "
            "Export > Save As."
        )
    path = Path(get_source_path(layer))
    provider = layer.dataProvider()
    has_user_nodata = any(provider.userNoDataValues(band + 1) for band in range(layer.bandCount()))
    is_identical_to_source = layer.crs() == provider.crs() and not has_user_nodata
    if is_identical_to_source and path.suffix.lower() in _SUPPORTED_SUFFIXES and path.is_file():
        return str(path), get_netcdf_variable(layer)
    return _export_to_geotiff(layer, context), ""


def _export_to_geotiff(layer: QgsRasterLayer, context: QgsProcessingContext) -> str:
    """Write `layer` to a temporary GeoTIFF with its nodata codes applied, and return the path."""
    path = QgsProcessingUtils.generateTempFilename(f"{_sanitize_layer_name(layer)}.tif")
    provider = layer.dataProvider()
    pipe = QgsRasterPipe()
    pipe.set(provider.clone())
    nuller = QgsRasterNuller()
    for band in range(1, layer.bandCount() + 1):
        nuller.setNoData(band, provider.userNoDataValues(band))
    pipe.insert(1, nuller)
    grid = (layer.width(), layer.height(), layer.extent(), layer.crs())
    error_code = QgsRasterFileWriter(path).writeRaster(pipe, *grid, context.transformContext())
    if error_code:
        raise PluginError(
            f"Could not pass the raster {layer.name()} on. Save it as a GeoTIFF first."
        )
    return path


class _BandMetadata(NamedTuple):
    """The metadata from which geoclust names bands. See its `inputs/readers/raster/source.py`."""

    n_bands: int
    variable: str | None
    descriptions: list[str]  # empty unless they are unique and none is generic, such as "Band 1"
    has_color_table: bool

    @classmethod
    def from_file(cls, path: str, variable: str) -> _BandMetadata:
        dataset = gdal.Open(f'NETCDF:"{path}":{variable}' if variable else path)
        bands = [dataset.GetRasterBand(index + 1) for index in range(dataset.RasterCount)]
        bands = [band for band in bands if band.GetColorInterpretation() != gdal.GCI_AlphaBand]
        descriptions = [band.GetDescription().strip() for band in bands]
        has_generic_description = any(map(_GENERIC_DESCRIPTION.fullmatch, descriptions))
        if has_generic_description or len(set(descriptions)) < len(descriptions):
            descriptions = []
        variable = variable or bands[0].GetMetadataItem("NETCDF_VARNAME")
        return cls(len(bands), variable, descriptions, bands[0].GetColorTable() is not None)

    def build_band_names(self, raster_name: str) -> list[str]:
        if self.n_bands == 1:
            return [raster_name]
        suffixes = self.descriptions or range(1, self.n_bands + 1)
        return [f"{raster_name}_{suffix}" for suffix in suffixes]


def list_input_band_column_names(path: str, variable: str) -> list[str]:
    """Return the column of each band of the input raster. "*" would match other rasters too."""
    metadata = _BandMetadata.from_file(path, variable)
    if metadata.variable:
        return metadata.build_band_names(metadata.variable)
    return metadata.descriptions or metadata.build_band_names(Path(path).stem)


def build_raster_options(
    field_layer_pairs: list[tuple[dict, QgsRasterLayer]],
    statistics: list[str] | None,
    context: QgsProcessingContext,
) -> list[tuple[str, str]]:
    """Return the (option, value) pairs that pass rasters and select their columns.

    `field_layer_pairs` has each raster with the dialog field in which it is selected.
    `statistics` are the zonal statistics, or None if the units are not polygons.
    """
    names = [_sanitize_layer_name(layer) for _, layer in field_layer_pairs]
    options = []
    for field, layer in field_layer_pairs:
        name = _sanitize_layer_name(layer)
        if names.count(name) > 1:
            raise PluginError(f"Two rasters are called {name}. Rename one, or choose it only once.")
        path, variable = get_or_export_raster_file(layer, context)
        source = f"{path}|layername={variable}" if variable else path
        options.append(("raster", f"{name}={source}"))
        if field.get("is_categorical"):
            options.append(("categorical", name))
        if "columns_option" not in field:
            continue
        metadata = _BandMetadata.from_file(path, variable)
        columns = metadata.build_band_names(name)
        if statistics:
            suffixes = [field["statistic"]] if "statistic" in field else statistics
            columns = [f"{band}_{suffix}" for band in columns for suffix in suffixes]
        options += [(field["columns_option"], column) for column in columns]
        # By default, geoclust reads a raster with a color table as categorical.
        if metadata.has_color_table and not field.get("is_categorical"):
            options += [("numeric", column) for column in columns]
    return options
