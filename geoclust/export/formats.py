"""Writers by file suffix. matplotlib and folium are imported only when a writer needs them."""

from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from geoclust.export.files import geopackage, geotiff, graph_files, spreadsheets
from geoclust.export.files.outputs import SidecarWriter, WritersBySuffix
from geoclust.export.files.verification import write_and_verify_checksum
from geoclust.options.settings import PageOptions
from geoclust.results.data import ResultData
from geoclust.results.exploration import ComparisonData, InspectionData

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")

PAGE_SUFFIXES = (".html", ".htm")
IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
TABLE_SUFFIXES = (".csv", ".xlsx")

GEOPACKAGE_WRITERS: WritersBySuffix[ResultData] = {".gpkg": geopackage.write_result}
GEOTIFF_WRITERS: WritersBySuffix[ResultData] = dict.fromkeys(
    (".tif", ".tiff"),
    SidecarWriter(
        geotiff.write_region_raster, ".aux.xml", geotiff.write_aux_xml, cache_suffix=".ovr"
    ),
)
UNIT_TABLE_WRITERS: WritersBySuffix[ResultData] = dict.fromkeys(
    TABLE_SUFFIXES,
    lambda result, path: spreadsheets.write_csv_or_xlsx(
        spreadsheets.build_unit_assignment_table(result), path
    ),
)
SCORE_TABLE_WRITERS: WritersBySuffix[ComparisonData] = dict.fromkeys(
    TABLE_SUFFIXES, lambda comparison, path: spreadsheets.write_csv_or_xlsx(comparison.table, path)
)
GRAPH_WRITERS: WritersBySuffix[InspectionData] = {
    ".gpkg": graph_files.write_edge_layer,
    ".gal": graph_files.write_gal_or_gwt,
    ".gwt": graph_files.write_gal_or_gwt,
}


def build_image_writers(create_figure: Callable[[T], "Figure"]) -> WritersBySuffix[T]:
    """Return a writer for each image suffix that saves the figure from `create_figure`."""

    def write_image(data: T, path: Path) -> None:
        buffer = BytesIO()
        create_figure(data).savefig(buffer, format=path.suffix[1:], dpi=150, bbox_inches="tight")
        write_and_verify_checksum(path, [buffer.getvalue()])

    return dict.fromkeys(IMAGE_SUFFIXES, write_image)


def build_map_writers(page_options: PageOptions) -> WritersBySuffix[ResultData]:
    """Return the writers of a result's map, as a web page or as an image."""

    def write_page(result: ResultData, path: Path) -> None:
        from geoclust.export.pages.map_page import WebPage

        write_and_verify_checksum(path, [WebPage(result, page_options).document.render().encode()])

    def create_figure(result: ResultData) -> "Figure":
        from geoclust.export.figures.region_map import plot_regions

        return plot_regions(result, page_options)

    return {**dict.fromkeys(PAGE_SUFFIXES, write_page), **build_image_writers(create_figure)}


def build_comparison_page_writers(title: str | None) -> WritersBySuffix[ComparisonData]:
    def write_page(comparison: ComparisonData, path: Path) -> None:
        from geoclust.export.pages.comparison_page import render_comparison_page

        write_and_verify_checksum(path, [render_comparison_page(comparison, title).encode()])

    return dict.fromkeys(PAGE_SUFFIXES, write_page)
