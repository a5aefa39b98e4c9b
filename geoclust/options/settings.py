"""The frozen settings of each pipeline stage.

Each field corresponds to the declared option of the same name, which supplies its default and
validates its value.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Literal, Self, TypedDict

from pyproj import CRS

from geoclust.options.common import COMMON_OPTIONS, PAGE_OPTIONS, STABILITY_OPTIONS
from geoclust.options.option import Option
from geoclust.type_aliases import FilePath, GraphObject, Names, Rasters, Source, Table, Texts


@dataclass(frozen=True)
class Settings:
    @classmethod
    def from_options(
        cls,
        options: Mapping[str, object],
        declarations: Iterable[Option] = (*COMMON_OPTIONS, *STABILITY_OPTIONS, *PAGE_OPTIONS),
    ) -> Self:
        """Return this stage's settings: the validated `options`, and defaults for the others."""
        option_by_name = {option.name: option for option in declarations}
        values: dict[str, object] = {}
        for field in fields(cls):
            if isinstance(field.type, type) and issubclass(field.type, Settings):
                values[field.name] = field.type.from_options(options, option_by_name.values())
            else:
                option = option_by_name[field.name]
                values[field.name] = option.validate_value(options.get(field.name))
        return cls(**values)

    def replace_options(self, options: Mapping[str, object]) -> Self:
        """Return a copy in which the validated `options` override the fields of their names."""
        values: dict[str, object] = {}
        for name, value in vars(self).items():
            is_nested = isinstance(value, Settings)
            values[name] = value.replace_options(options) if is_nested else options.get(name, value)
        return type(self)(**values)

    def to_options(self) -> dict[str, object]:
        """Flatten the fields to the option names of `Result.params`."""
        options: dict[str, object] = {}
        for name, value in vars(self).items():
            options |= value.to_options() if isinstance(value, Settings) else {name: value}
        return options


@dataclass(frozen=True)
class ExecutionOptions(Settings):
    jobs: int | None
    progress: bool
    scheduler: str | None


@dataclass(frozen=True)
class ReadOptions(Settings):
    layer: str | None
    id: str | None
    join: Source | None
    sheet: str | None
    encoding: str | None
    decimal: str | None
    raster: Rasters | None
    cell_size: float | None
    mask: Source | None
    x: str | None
    y: str | None
    crs: str | int | CRS | None
    # These determine how a raster is resampled: by mode, by mean or, for counts, by sum.
    categorical: list[str] | None
    nodata: list[float] | None
    numeric: list[str] | None
    size: list[str] | None
    weight: str | None

    def to_options(self) -> dict[str, object]:
        """Omit the column roles, whose effective values `PreprocessingOptions` holds."""
        options = super().to_options()
        return {name: options[name] for name in options if name not in ("size", "weight")}


@dataclass(frozen=True)
class GraphOptions(Settings):
    graph: FilePath | GraphObject
    tolerance: float
    downstream: str | None
    network: Source | None
    barriers: Source | None
    bridges: Source | None

    @property
    def graph_rule(self) -> str | None:
        """`graph` if it is a string, such as "queen", and None otherwise."""
        return self.graph if isinstance(self.graph, str) else None

    def resolve_auto_graph(self, default_graph: str) -> Self:
        """Return these options with `default_graph` in place of graph="auto"."""
        return replace(self, graph=default_graph) if self.graph_rule == "auto" else self

    @property
    def is_contiguity(self) -> bool:
        return self.graph_rule in ("queen", "rook")

    @property
    def is_reproducible(self) -> bool:
        """Whether the options alone determine the graph, with no user-supplied file or object."""
        return self.is_builtin_rule and self.barriers is None and self.bridges is None

    @property
    def input_sources(self) -> list[object]:
        return [self.graph, self.network, self.barriers, self.bridges]

    @property
    def is_builtin_rule(self) -> bool:
        pattern = r"auto|queen|rook|delaunay|flow|none|knn:[0-9]+"
        return bool(re.fullmatch(pattern, self.graph_rule or ""))


@dataclass(frozen=True)
class ColumnTypes(Settings):
    """The columns whose kind is declared instead of inferred from their dtype."""

    categorical: list[str] | None
    ordered: dict[str, list[str]] | None
    numeric: list[str] | None


@dataclass(frozen=True)
class ColumnRoles(Settings):
    """The columns that have a role other than being a feature."""

    weight: str | None
    size: list[str] | None
    within: str | None
    start: str | None
    fixed: str | None
    together: str | None
    describe: list[str] | None


@dataclass(frozen=True)
class SeriesOptions(Settings):
    series: dict[str, list[str]] | None
    transform: dict[str, str] | None  # "share" applies to a series


@dataclass(frozen=True)
class PreprocessingOptions(Settings):
    """The options that determine the included units, their values and their graph."""

    graph_options: GraphOptions
    column_types: ColumnTypes
    roles: ColumnRoles
    series_options: SeriesOptions
    max_moved: float | None
    dissimilarity: FilePath | Table | None
    islands: Literal["separate", "link", "drop"]
    missing: Literal["error", "drop", "impute"]
    nodata: list[float] | None  # an empty list declares that no value is a nodata code

    @property
    def input_sources(self) -> list[object]:
        return [*self.graph_options.input_sources, self.dissimilarity]


@dataclass(frozen=True)
class ScalingOptions(Settings):
    scale: Literal["zscore", "range", "robust", "none"]
    transform: dict[str, str] | None
    column_weights: dict[str, float] | None


@dataclass(frozen=True)
class StabilityOptions(Settings):
    stability: int
    seed: int


@dataclass(frozen=True)
class PageOptions(Settings):
    title: str
    names: Texts | None
    labels: Texts | None
    include: list[str] | None
    context: Source | None
    tiles: str | None
    text: FilePath | Mapping[str, str] | None


class PageKeywords(TypedDict, total=False):
    """The fields of `PageOptions`, as keyword arguments of a result's methods."""

    title: str
    names: Texts | None
    labels: Texts | None
    include: Names | None
    context: Source | None
    tiles: str | None
    text: FilePath | Mapping[str, str] | None
