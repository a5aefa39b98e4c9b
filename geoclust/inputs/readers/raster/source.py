"""A raster in any format: its grid, its bands, and windowed reading of their values."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyproj
from rasterio.windows import Window

from geoclust.errors import GeoclustError
from geoclust.inputs.columns import Column
from geoclust.inputs.preprocessing import missing_values
from geoclust.units.cells import Grid

MAX_CELLS_IN_MEMORY = 4_000_000  # the target size of one windowed read
MAX_READ_CELLS = 4_000_000_000  # the limit on cells read from one band, including nodata
PLACEHOLDER_CRS = "EPSG:3857"  # GDAL's warper needs a CRS, even to resample without reprojecting

ClassNames = dict[float, str]
# Maps a band index and a window to the unscaled values as float64, with NaN for nodata.
WindowReader = Callable[[int, Window], np.ndarray]


@dataclass(frozen=True)
class Band:
    description: str | None = None
    scale: float = 1
    offset: float = 0
    has_color_table: bool = False


@dataclass(frozen=True, eq=False)
class Raster:
    """One variable of a file. `grid` is north-up, with the variable's extent and shape.

    `row_edges` and `column_edges` are set for an unevenly spaced axis only. They hold the cell
    boundaries from the north or west, measured in cells of `grid`.
    """

    path: Path
    variable: str | None
    grid: Grid
    bands: tuple[Band, ...]
    class_names: ClassNames
    open_reader: Callable[[], AbstractContextManager[WindowReader]]
    row_edges: np.ndarray | None = None
    column_edges: np.ndarray | None = None
    nodata: tuple[float, ...] = ()  # the user's nodata codes, in addition to the file's

    def build_band_names(self, name: str) -> list[str]:
        """Return `[name]` for one band, and else `name` plus each band's description or number."""
        if len(self.bands) == 1:
            return [name]
        suffixes = self.band_descriptions or range(1, len(self.bands) + 1)
        return [f"{name}_{suffix}" for suffix in suffixes]

    @property
    def band_descriptions(self) -> list[str] | None:
        """The descriptions, or None if one is empty, duplicated or generic, such as "Band 1"."""
        names = [(band.description or "").strip() for band in self.bands]
        is_generic = any(re.fullmatch(r"((band|layer)[ _]?\d+)?", name, re.I) for name in names)
        return None if is_generic or len(set(names)) < len(names) else names

    @property
    def is_regular(self) -> bool:
        return self.row_edges is None and self.column_edges is None

    def to_fractional_cell_indices(self, xy: np.ndarray) -> np.ndarray:
        """Convert coordinates in the raster's CRS to fractional column and row indices."""
        grid = self.grid
        indices = (xy - [grid.west, grid.north]) / [grid.width, -grid.height]
        for axis, edges in enumerate((self.column_edges, self.row_edges)):
            if edges is not None:
                indices[:, axis] += np.interp(
                    indices[:, axis], edges, np.arange(len(edges)) - edges
                )
        return indices


@dataclass
class RasterReader:
    """An open raster. Use it in a `with` block, and on one thread."""

    raster: Raster
    _exit_stack: ExitStack = field(default_factory=ExitStack)

    def __enter__(self) -> "RasterReader":
        self._read_window = self._exit_stack.enter_context(self.raster.open_reader())
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def read(self, band: int, window: Window) -> np.ndarray:
        """Return `window` of the zero-based `band`, scaled and offset, with NaN for nodata."""
        values = self._read_window(band, window)
        if self.raster.nodata:
            values = missing_values.mask_nodata_and_infinities(
                Column("", values), self.raster.nodata
            ).values
        scale, offset = self.raster.bands[band].scale, self.raster.bands[band].offset
        return values if (scale, offset) == (1, 0) else values * scale + offset


def build_read_error(path: Path, error: BaseException) -> GeoclustError:
    return GeoclustError("raster_unreadable", file=path.name, reason=str(error).rstrip("."))


def check_read_limit(raster: Raster, cell_count: float) -> None:
    """Raise an error if reading `cell_count` cells of `raster` exceeds `MAX_READ_CELLS`."""
    if cell_count > MAX_READ_CELLS:
        raise GeoclustError(
            "raster_read_limit_exceeded",
            count=round(cell_count),
            file=raster.path.name,
            limit=MAX_READ_CELLS,
        )


def check_undeclared_nodata(raster: Raster, name: str, extremes: np.ndarray) -> None:
    """Raise an error if `extremes` holds a likely nodata code, which averaging would hide."""
    declared_codes = list(raster.nodata) or None
    missing_values.check_undeclared_nodata_codes(
        [Column(name, extremes)], declared_codes, file=raster.path.name
    )


def check_both_or_neither_have_crs(raster: Raster, crs: pyproj.CRS | None) -> None:
    """Raise an error if exactly one of `raster` and the units, which are in `crs`, has a CRS."""
    if crs is None and raster.grid.crs is not None:
        raise GeoclustError("units_without_crs", file=raster.path.name)
    if crs is not None and raster.grid.crs is None:
        raise GeoclustError("raster_without_crs", file=raster.path.name)


def build_no_overlap_error(raster: Raster) -> GeoclustError:
    crs = raster.grid.crs.name if raster.grid.crs else "map units"
    extent = [float(f"{edge:.6g}") for edge in raster.grid.extent]
    return GeoclustError("raster_outside_units", file=raster.path.name, extent=extent, crs=crs)
