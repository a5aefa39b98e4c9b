"""The click commands. Their options come from the declarations, and heavy imports are deferred."""

import warnings
from dataclasses import replace

import click

import geoclust
from geoclust.cli import diagnostics
from geoclust.cli.flags import (
    CommandCallback,
    GroupedHelpCommand,
    make_click_options_decorator,
    make_output_path_decorator,
    split_output_and_library_options,
)
from geoclust.errors import GeoclustError, GeoclustWarning
from geoclust.options import common
from geoclust.options.methods import METHOD, merge_options_of_all_methods


class _CommandGroup(click.Group):
    command_class = GroupedHelpCommand

    def invoke(self, ctx: click.Context) -> object:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", GeoclustWarning)  # `reports` prints them
            try:
                return super().invoke(ctx)
            except GeoclustError as error:
                diagnostics.print_diagnostic("error", error.diagnostic)
                ctx.exit(2)


_OVERWRITE_FLAG = make_click_options_decorator([common.OVERWRITE])
_JSON_FLAG = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object, for programs."
)


def _add_output_flags(command: CommandCallback) -> CommandCallback:
    for decorator in (
        make_click_options_decorator(common.PAGE_OPTIONS),
        _JSON_FLAG,
        _OVERWRITE_FLAG,
        make_output_path_decorator("--dendrogram", help="Picture of the tree: PNG, SVG or PDF."),
        make_output_path_decorator("--map", help="Web page (.html) or picture to write."),
        click.option(
            "-o",
            "--output",
            "results",
            metavar="FILE",
            multiple=True,
            help="GeoPackage to write, a .tif of cells, or a .csv or .xlsx of unit and region. It "
            "can be repeated.",
        ),
    ):
        command = decorator(command)
    return command


@click.group(
    cls=_CommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(geoclust.__version__, prog_name="geoclust")
def main() -> None:
    """Group polygons into regions that are alike, hold together and can be explained.

    \b
    geoclust inspect basins.gpkg
    geoclust run basins.gpkg -c slope,elevation -k 5 -o regions.gpkg --map regions.html
    """


@main.command()
@click.argument("source", metavar="INPUT")
@make_click_options_decorator([common.COLUMNS, common.K, METHOD])
@_add_output_flags
@make_output_path_decorator("--curve", help="Picture of the scores over a range of k.")
@make_output_path_decorator("--planes", help="Picture of a GeoSOM's U-matrix and planes.")
@make_click_options_decorator(
    [*merge_options_of_all_methods(), *common.COMMON_OPTIONS, *common.STABILITY_OPTIONS]
)
def run(source: str, **params: object) -> None:
    """Group the units of INPUT into regions.

    INPUT is a layer of polygons or points, a raster or a table. Most runs need only the usual
    options:

    \b
    geoclust run basins.gpkg -c slope,elevation -k 5 -o regions.gpkg
    geoclust run tracts.gpkg -m districts -k 6 --size people --map plan.html
    """
    from geoclust.cli import jobs

    jobs.run_regionalize(source, *split_output_and_library_options(params))


@main.command()
@click.argument("result", metavar="RESULT.gpkg")
@click.argument("source", metavar="NEW")
@_add_output_flags
@make_click_options_decorator(common.APPLY_OPTIONS)
def apply(result: str, source: str, **params: object) -> None:
    """Label the units of NEW by an earlier result."""
    from geoclust.cli import jobs

    jobs.run_and_export_result(
        geoclust.apply, [result, source], *split_output_and_library_options(params)
    )


@main.command()
@click.argument("source", metavar="INPUT")
@make_click_options_decorator([common.REGIONS], required=True)
@make_click_options_decorator([common.COLUMNS, common.AGAINST])
@_add_output_flags
@make_click_options_decorator([*common.SCORE_OPTIONS, *common.SIZE_BOUND_OPTIONS])
def score(source: str, **params: object) -> None:
    """Judge and map a zoning that exists already, or compare two."""
    from geoclust.cli import jobs

    jobs.run_and_export_result(geoclust.score, [source], *split_output_and_library_options(params))


@main.command()
@click.argument("source", metavar="INPUT")
@make_click_options_decorator(
    [common.COLUMNS, replace(common.K, default="auto"), common.COMPARED_METHODS, common.VARY]
)
@make_output_path_decorator("-o", "--output", help="Table (.csv, .xlsx) or page (.html) to write.")
@make_output_path_decorator("--map", help="Page (.html) to write.")
@_OVERWRITE_FLAG
@_JSON_FLAG
@make_click_options_decorator(
    [
        replace(common.TITLE, default=None),
        *merge_options_of_all_methods(),
        *common.COMMON_OPTIONS,
        common.SCHEDULER,
    ]
)
def compare(source: str, title: str | None, **params: object) -> None:
    """Compare methods and values of k on INPUT."""
    from geoclust.cli import jobs

    jobs.run_compare(source, title, *split_output_and_library_options(params))


@main.command("compile")
def compile_kernels() -> None:
    """Compile every method now, so that no later run has to wait."""
    from geoclust.pipeline.precompile import compile_all_kernels

    compile_all_kernels()


@main.command("map")
@click.argument("result", metavar="RESULT.gpkg")
@make_output_path_decorator("-o", "--output", help="Page (.html), picture or GeoTIFF to write.")
@click.option("--store-names", is_flag=True, help="Keep --names in RESULT and its QGIS legend.")
@_OVERWRITE_FLAG
@make_click_options_decorator(common.PAGE_OPTIONS)
def export_map(result: str, store_names: bool, **params: object) -> None:
    """Make the map of an earlier result again, with no refit."""
    from geoclust.cli import jobs

    jobs.export_stored_result(result, store_names, *split_output_and_library_options(params))


@main.command()
@click.argument("source", metavar="INPUT")
@make_output_path_decorator("-o", "--output", help="Save the links: .gpkg, .gal or .gwt.")
@_OVERWRITE_FLAG
@_JSON_FLAG
@make_click_options_decorator(common.INSPECT_OPTIONS)
def inspect(source: str, **params: object) -> None:
    """Show the columns of INPUT, its neighbours and their faults."""
    from geoclust.cli import jobs

    jobs.run_inspect(source, *split_output_and_library_options(params))
