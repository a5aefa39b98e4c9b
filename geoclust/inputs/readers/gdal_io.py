"""Paths that GDAL can open, archives included, and the translation of GDAL's warnings."""

import glob
import re
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from geoclust.errors import GeoclustError, GeoclustWarning, warn

DATASET_SUFFIXES = (".shp", ".gpkg", ".geojson", ".fgb", ".gdb", ".gml", ".kml", ".tab")
ARCHIVE_SUFFIXES = (".zip", ".kmz")
# pyogrio parses a path as a URI, which drops or splits at these. GDAL nests archives in braces.
_RESERVED_CHARACTERS = re.compile(r"[!;?{}\t\r\n]")

# GDAL's warnings have one class and no code, so only their text distinguishes them.
_CHANGED_VALUE_WARNING = re.compile(
    r"parsed incompletely|overflow|clamped|lossy conversion", re.IGNORECASE
)
_DATA_LOSS_WARNING = re.compile(
    r"altering it|truncat|corrupt|skipp|discard|invalid (?:content|coord)|"
    r"(?:unsupported|unhandled|unrecognized) geometry|failed to parse|cannot be converted",
    re.IGNORECASE,
)


@contextmanager
def make_gdal_safe_path(path: Path) -> Iterator[Path]:
    """Yield a path to the same file, and its sidecar files, that pyogrio and GDAL read literally.

    It is absolute, so that no prefix reads as a URI scheme or a driver name. A POSIX path with
    reserved characters is replaced by a symbolic link.
    """
    path = path.absolute()
    if not _RESERVED_CHARACTERS.search(str(path)) or sys.platform == "win32":
        yield path
        return
    with tempfile.TemporaryDirectory() as directory:
        for file in {path, *path.parent.glob(f"{glob.escape(path.stem)}.*")}:
            Path(directory, _RESERVED_CHARACTERS.sub("_", file.name)).symlink_to(file)
        yield Path(directory, _RESERVED_CHARACTERS.sub("_", path.name))


def list_archive_datasets(archive: Path) -> dict[str, str]:
    """Return the /vsizip/ path of each dataset in `archive`, at any depth.

    The key is the dataset's path in the archive, without its suffix if that is unambiguous.
    """
    root = f"/vsizip/{archive.absolute().as_posix()}"
    with zipfile.ZipFile(archive) as zip_file:
        members = [name.replace("\\", "/") for name in zip_file.namelist()]
    paths = {
        path_prefix
        for member in map(PurePosixPath, members)
        for path_prefix in (member, *member.parents)
    }
    paths = {path for path in paths if "__MACOSX" not in path.parts}
    dataset_paths = [path for path in paths if path.suffix.lower() in DATASET_SUFFIXES]
    if not dataset_paths:
        dataset_paths = [path for path in paths if path.suffix.lower() == ".json"]
    dataset_paths.sort()
    stems = [str(path.with_suffix("")) for path in dataset_paths]
    return {
        stem if stems.count(stem) == 1 else str(path): f"{root}/{path}"
        for stem, path in zip(stems, dataset_paths, strict=True)
    }


@contextmanager
def translate_gdal_warnings(file_name: str) -> Iterator[None]:
    """Raise if GDAL changed a value, warn if it lost other data, and drop its other warnings."""
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        yield
    data_loss_messages = []
    for record in records:
        message = str(record.message).strip().rstrip(".")
        if issubclass(record.category, GeoclustWarning):
            warnings.warn(record.message, stacklevel=1)
        elif _CHANGED_VALUE_WARNING.search(message):
            raise GeoclustError("field_value_invalid", file=file_name, cause=message)
        elif _DATA_LOSS_WARNING.search(message):
            data_loss_messages.append(message)
    if data_loss_messages:
        warn("gdal_data_loss", file=file_name, cause=data_loss_messages[0])
