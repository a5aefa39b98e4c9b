"""The names of a raster's classes."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import rasterio.shutil
from rasterio.io import DatasetReader, MemoryFile

from geoclust.errors import GeoclustError
from geoclust.inputs.columns import MAX_LEVELS, is_selected_by_patterns
from geoclust.inputs.numbers import to_canonical_text
from geoclust.inputs.readers.raster.source import ClassNames, Raster
from geoclust.inputs.readers.vector_files import read_layer
from geoclust.options.settings import ReadOptions

# Values of GDAL's enums for the usage and type of a field in a raster attribute table.
_GFU_MIN_MAX = "5"
_GFU_NAME = "2"
_GFT_STRING = "2"


def is_size_or_weight_column(column: str, options: ReadOptions) -> bool:
    """Return whether `column` is used as `size` or `weight`."""
    return column == options.weight or is_selected_by_patterns(column, options.size or [])


def is_categorical_band(raster: Raster, band: int, names: list[str], options: ReadOptions) -> bool:
    """Return whether `band` holds class codes. An option may refer to it by any of `names`.

    The options take precedence over the file's class names and color table.
    """
    if any(is_selected_by_patterns(name, options.categorical or []) for name in names):
        return True
    if any(
        is_selected_by_patterns(name, options.numeric or [])
        or is_size_or_weight_column(name, options)
        for name in names
    ):
        return False
    return bool(raster.class_names) or raster.bands[band].has_color_table


def read_class_names(path: Path, file: DatasetReader) -> ClassNames:
    """Return class names from a .vat.dbf sidecar, CF flags, or GDAL's categories or table."""
    if (sidecar := Path(f"{path}.vat.dbf")).exists():
        return _parse_arcgis_class_names(read_layer(sidecar, sidecar.stem).frame)
    with MemoryFile(ext=".vrt") as vrt:
        tags = file.tags(1)
        # rasterio has no API for categories or attribute tables, but a VRT copy contains them.
        rasterio.shutil.copy(file, vrt.name, driver="VRT")
        band = ElementTree.fromstring(vrt.read()).find("VRTRasterBand")
    assert band is not None
    if {"flag_values", "flag_meanings"} <= tags.keys():
        codes = tags["flag_values"].strip("{}").replace(",", " ").split()
        return dict(zip(map(float, codes), tags["flag_meanings"].split(), strict=False))
    categories = enumerate(name.text for name in band.iter("Category"))
    return {float(code): name for code, name in categories if name} or _parse_gdal_class_names(band)


def _parse_arcgis_class_names(table: pd.DataFrame) -> ClassNames:
    code_fields = [name for name in table if name.lower() == "value"]
    text_fields = [
        name
        for name, values in table.items()
        if pd.api.types.infer_dtype(values) == "string"
        and values.str.contains(r"[^\W\d]", na=False).any()
    ]
    if not (code_fields and text_fields):
        return {}
    entries = table[[code_fields[0], text_fields[0]]].dropna().to_numpy()
    return {float(code): name for code, name in entries}


def _parse_gdal_class_names(band: ElementTree.Element) -> ClassNames:
    fields = list(band.iter("FieldDefn"))
    usages = [field.findtext("Usage") for field in fields]
    names = [(field.findtext("Name") or "").lower() for field in fields]
    text_fields = [i for i, field in enumerate(fields) if field.findtext("Type") == _GFT_STRING]
    if not text_fields:
        return {}
    name_field = usages.index(_GFU_NAME) if _GFU_NAME in usages else text_fields[0]
    code_field = next(
        (i for i, name in enumerate(names) if usages[i] == _GFU_MIN_MAX or name == "value"), None
    )
    rows = [[cell.text for cell in row] for row in band.iter("Row")]
    return {
        float(index if code_field is None else row[code_field] or "nan"): name
        for index, row in enumerate(rows)
        if (name := row[name_field])
    }


def to_categorical(values: np.ndarray, class_names: ClassNames, column: str) -> pd.Categorical:
    """Convert class codes to categories, in code order. Codes that share a name are one class."""
    code_indices, codes = pd.factorize(values, sort=True)
    if len(codes) > MAX_LEVELS:
        raise GeoclustError("too_many_raster_classes", column=column, limit=MAX_LEVELS)
    labels = [to_canonical_text(class_names.get(code, code)) for code in codes.tolist()]
    level_indices, levels = pd.factorize(np.array(labels, object))
    return pd.Categorical.from_codes(np.append(level_indices, -1)[code_indices], levels)
