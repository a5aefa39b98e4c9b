"""`Result`, and `load`, which reads one from a GeoPackage."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

import geopandas as gpd
import pandas as pd

from geoclust.evaluation.scores import Scores
from geoclust.export import display, formats, summaries
from geoclust.export.files import geopackage
from geoclust.export.files.outputs import write_output
from geoclust.inputs.graph.user_graphs import to_libpysal
from geoclust.inputs.readers.vector_files import resolve_existing_paths, validate_input_path
from geoclust.messages import Diagnostic, format_count
from geoclust.methods.base import Regionalizer
from geoclust.options import arguments, common
from geoclust.options.settings import PageKeywords, PageOptions
from geoclust.options.signatures import add_options_to_signature_and_docstring
from geoclust.pipeline.refresh import rebuild_result_if_stale
from geoclust.results import tables
from geoclust.results.data import ResultData
from geoclust.results.naming import rename_regions
from geoclust.tree import Tree
from geoclust.type_aliases import FilePath, JsonObject, Names, Texts

if TYPE_CHECKING:
    import folium
    from libpysal.graph import Graph
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A partition of units into regions. Printing it gives the command line's summary.

    Attributes
    ----------
    model : estimator or None
        The fitted estimator, before any `contiguous` moves. A loaded result has none.

    Examples
    --------
    >>> result = geoclust.regionalize("data/jacksboro.gpkg", ["elev_mean", "relief"], 3)
    >>> result.labels.value_counts().tolist()
    [61, 40, 39]
    """

    data: ResultData
    input_paths: Sequence[Path] = ()  # the files that were read, which no output may replace
    model: Regionalizer | None = None

    @property
    def units(self) -> gpd.GeoDataFrame:
        """The input with `region` and the method's columns; for a raster, a row for each cell."""
        return self.data.units

    @property
    def regions(self) -> gpd.GeoDataFrame:
        """A dissolved row for each region, with its rule or description and its profile."""
        return self.data.regions

    @property
    def scores(self) -> Scores:
        """`explained`, `pieces`, `inner_links` and more; None where one is undefined."""
        return self.data.scores

    @property
    def labels(self) -> pd.Series:
        """The region of each unit, from 1, on the caller's index; missing for excluded units."""
        return self.data.labels

    @property
    def k(self) -> int:
        """The number of regions."""
        return self.data.k

    @property
    def method(self) -> str:
        """The name of the method, or "given" for a partition passed to `score`."""
        return self.data.run.method

    @property
    def params(self) -> JsonObject:
        """Every option as it was resolved, so that `alpha` is a number."""
        return self.data.run.params

    @property
    def warnings(self) -> list[str]:
        """The text of each warning: what was excluded, renamed or imputed, or needs checking."""
        return list(map(str, self.diagnostics))

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The warnings as data, each with its `code`, `params` and `options`."""
        return self.data.run.diagnostics

    @property
    def rules(self) -> dict[int, str]:
        """Each region's rule. Its accuracy is in `obeyed` and `elsewhere` of `regions`."""
        return tables.get_column_by_region_number(self.data, "rule")

    @property
    def tree(self) -> Tree | None:
        """The splits, for a method that makes a tree."""
        return self.data.run.tree

    @property
    def curve(self) -> pd.DataFrame | None:
        """The scores at each k, if k was chosen from a range."""
        return tables.build_scores_by_k_table(self.data)

    @property
    def drainage(self) -> pd.DataFrame | None:
        """With `downstream`: how much of each `region` drains `into` another, or to an outlet."""
        return tables.build_drainage_table(self.data)

    @property
    def cross_table(self) -> pd.DataFrame | None:
        """After `score(against=)`: the units by region (rows) and by other zone (columns)."""
        return tables.build_region_by_zone_crosstab(self.data)

    @cached_property
    def graph(self) -> "Graph | None":
        """The adjacency graph that was used, on the index of `units`."""
        adjacency = self.data.adjacency
        return None if adjacency is None else to_libpysal(adjacency, self.units.index)

    def with_names(self, names: Texts | None) -> Self:
        """Return a copy with the regions renamed.

        Parameters
        ----------
        names : list of str or dict
            A name for each region in their order, or {number: name} for some.

        Returns
        -------
        Result
            A copy.

        Examples
        --------
        >>> result = geoclust.regionalize("data/jacksboro.gpkg", "elev_mean", 2)
        >>> result.with_names({2: "Lowland"}).regions["name"].tolist()
        ['Region 1', 'Lowland']
        """
        return replace(self, data=rename_regions(self.data, names))

    def __repr__(self) -> str:
        region_count = format_count(self.k, "region")
        unit_count = format_count(self.labels.count(), "unit")
        explained = self.scores.get("explained")
        suffix = "" if explained is None else f", {explained:.1%} explained"
        return f"<geoclust.Result: {region_count} of {unit_count} by {self.method}{suffix}>"

    def __str__(self) -> str:
        return display.render_text(summaries.summarize_result(self.data))

    def _repr_html_(self) -> str:
        blocks = summaries.summarize_result(self.data)
        return display.render_html(summaries.append_warnings(blocks, self.warnings))

    @add_options_to_signature_and_docstring(common.OVERWRITE)
    def to_geopackage(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the complete result, styled for QGIS. `geoclust.load` reads it back.

        Parameters
        ----------
        path : path
            A .gpkg file.

        Examples
        --------
        >>> geoclust.regionalize("data/jacksboro.gpkg", "relief", 3).to_geopackage("relief.gpkg")
        """
        write_output(self.data, path, formats.GEOPACKAGE_WRITERS, overwrite, self.input_paths)

    @add_options_to_signature_and_docstring(common.OVERWRITE)
    def to_geotiff(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the regions of a raster's cells, with any memberships or confidence as more bands.

        Parameters
        ----------
        path : path
            A .tif file. The regions' names are written to an .aux.xml sidecar file.

        Examples
        --------
        >>> result = geoclust.regionalize("data/jacksboro_dem.tif", "elev", 3, cell_size=900)
        >>> result.to_geotiff("zones.tif")
        """
        write_output(self.data, path, formats.GEOTIFF_WRITERS, overwrite, self.input_paths)

    @add_options_to_signature_and_docstring(common.OVERWRITE)
    def to_table(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write each unit's id and region.

        Parameters
        ----------
        path : path
            A .csv or .xlsx file.

        Examples
        --------
        >>> geoclust.regionalize("data/jacksboro.gpkg", "relief", 3, id="id").to_table("units.csv")
        """
        write_output(self.data, path, formats.UNIT_TABLE_WRITERS, overwrite, self.input_paths)

    @add_options_to_signature_and_docstring(common.OVERWRITE, *common.PAGE_OPTIONS)
    def to_map(
        self, path: FilePath | None = None, *, overwrite: bool = False, **page: Unpack[PageKeywords]
    ) -> "folium.Map":
        """Build the web page, which works offline.

        Parameters
        ----------
        path : path, optional
            Where to save it as .html, or an image of the map as .png, .svg or .pdf.

        Returns
        -------
        folium.Map
            The page, which a notebook shows.

        Examples
        --------
        >>> result = geoclust.regionalize("data/jacksboro.gpkg", "relief", 3)
        >>> page = result.to_map("relief.html", title="Relief", labels={"relief": "relief (m)"})
        """
        from geoclust.export.pages.map_page import WebPage

        settings = _parse_page_options(page)
        web_page = WebPage(self.data, settings)
        if path is None:
            web_page.embed_data()
        else:
            input_paths = [
                *self.input_paths,
                *resolve_existing_paths(settings.context, settings.text),
            ]
            writers = formats.build_map_writers(settings)
            write_output(self.data, path, writers, overwrite, input_paths)
        return web_page

    @add_options_to_signature_and_docstring(*common.PAGE_OPTIONS)
    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        column: str | None = None,
        figsize: tuple[float, float] | None = None,
        **page: Unpack[PageKeywords],
    ) -> "Figure":
        """Draw a static map with its legend. `include` and `tiles` have no effect on it.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure.
        column : str, optional
            Color the units by this column of `units`, under the regions' boundaries.
        figsize : (float, float), optional
            The size of a new figure, in inches.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> result = geoclust.regionalize("data/jacksboro.gpkg", "relief", 3)
        >>> result.plot(column="slope_deg", figsize=(6, 4)).savefig("slope.png")
        """
        from geoclust.export.figures.region_map import plot_regions

        return plot_regions(self.data, _parse_page_options(page), ax, column, figsize)

    @add_options_to_signature_and_docstring(*common.PAGE_OPTIONS)
    def plot_profiles(
        self,
        columns: Names | None = None,
        *,
        figsize: tuple[float, float] | None = None,
        names: Texts | None = None,
        labels: Texts | None = None,
    ) -> "Figure":
        """Draw each column's distribution by region, as box plots, level shares or curves.

        Every unit counts once, whatever its weight.

        Parameters
        ----------
        columns : str or list of str, optional
            Names or globs. By default, all that were clustered on or described.
        figsize : (float, float), optional
            The size of the figure, in inches.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> result = geoclust.regionalize("data/jacksboro.gpkg", "elev_mean,relief", 3)
        >>> [ax.get_title("left") for ax in result.plot_profiles().axes]
        ['elev_mean', 'relief']
        """
        from geoclust.export.figures.profile_plots import plot_profiles

        settings = _parse_page_options({"names": names, "labels": labels})
        return plot_profiles(self.data, common.COLUMNS.validate_value(columns), settings, figsize)

    def plot_dendrogram(self) -> "Figure":
        """Draw the splits of a tree or hierarchical method, in their order.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = geoclust.regionalize("data/jacksboro.gpkg", "relief", 3).plot_dendrogram()
        """
        from geoclust.export.figures.charts import plot_tree

        return plot_tree(self.tree, tables.get_column_by_region_number(self.data, "color"))

    def plot_curve(self) -> "Figure":
        """Draw the scores over the range of k that was searched.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = geoclust.regionalize("data/jacksboro.gpkg", "relief", "2:6").plot_curve()
        """
        from geoclust.export.figures.charts import plot_scores_by_k

        return plot_scores_by_k(self.curve, self.k)


def _parse_page_options(keywords: PageKeywords) -> PageOptions:
    return PageOptions.from_options(
        arguments.validate_options_and_fill_defaults(common.PAGE_OPTIONS, keywords)
    )


def load(path: FilePath) -> Result:
    """Read a result from the GeoPackage that it was written to.

    If its units were edited, as in QGIS, everything derived from them is recomputed.

    Parameters
    ----------
    path : path

    Returns
    -------
    Result

    Examples
    --------
    >>> geoclust.regionalize("data/jacksboro.gpkg", "relief", 3).to_geopackage("saved.gpkg")
    >>> geoclust.load("saved.gpkg").k
    3
    """
    file = validate_input_path(path)
    data = rebuild_result_if_stale(geopackage.read_result(file), file.name)
    return Result(data, resolve_existing_paths(path))
