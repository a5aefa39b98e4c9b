"""The command implementations: validate the output paths, call the library, write and report."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

import geoclust
from geoclust import progress
from geoclust.cli import reports
from geoclust.cli.flags import OutputOptions
from geoclust.errors import GeoclustError, collect_warnings
from geoclust.export import formats
from geoclust.export.files import geopackage, geotiff
from geoclust.export.files.outputs import OutputTransaction
from geoclust.inputs.lazy_columns import is_raster_path
from geoclust.inputs.readers.dispatch import list_auxiliary_sources
from geoclust.inputs.readers.vector_files import resolve_existing_paths
from geoclust.messages import Diagnostic
from geoclust.options import common
from geoclust.options.settings import (
    ExecutionOptions,
    PageOptions,
    PreprocessingOptions,
    ReadOptions,
)
from geoclust.pipeline.regionalize import run_regionalization
from geoclust.pipeline.result import Result
from geoclust.results.data import ResultData
from geoclust.results.exploration import ComparisonData, InspectionData

T = TypeVar("T")
OptionValues = Mapping[str, object]


def _list_input_paths(arguments: list[str], options: OptionValues) -> list[Path]:
    preprocessing_sources = PreprocessingOptions.from_options(options).input_sources
    auxiliary_sources = list_auxiliary_sources(ReadOptions.from_options(options))
    page_sources = [options.get("context"), options.get("text")]
    return resolve_existing_paths(
        *arguments, *auxiliary_sources, *preprocessing_sources, *page_sources
    )


def _write_outputs_and_collect_warnings(
    outputs: OutputTransaction[T], data: T, options: OptionValues
) -> list[Diagnostic]:
    """Write `data` to `outputs`, and return the warnings issued while writing."""
    show_progress = ExecutionOptions.from_options(options).progress
    with progress.configure_reporting(show_progress), collect_warnings() as diagnostics:
        outputs.write_and_commit_files(data)
    return diagnostics


def _list_output_file_extensions(output_options: OutputOptions) -> list[str]:
    return [Path(name).suffix.lower() for name in output_options.results]


def run_regionalize(source: str, output_options: OutputOptions, options: OptionValues) -> None:
    suffixes = _list_output_file_extensions(output_options)
    for_geopackage = any(suffix in formats.GEOPACKAGE_WRITERS for suffix in suffixes)

    def regionalize_source(
        source: str,
        columns: object = None,
        k: object = None,
        method: object = None,
        **other_options: object,
    ) -> Result:
        return run_regionalization(
            source, columns, k, method, other_options, for_geopackage=for_geopackage
        )

    run_and_export_result(regionalize_source, [source], output_options, options)


def run_and_export_result(
    build_result: Callable[..., Result],
    arguments: list[str],
    output_options: OutputOptions,
    options: OptionValues,
) -> None:
    """Call `build_result(*arguments)` with the library `options`, then write and print the result.

    The output paths are validated before the call. The last of `arguments` is the input source.
    """
    page_options = PageOptions.from_options(options)
    input_paths = _list_input_paths(arguments, options)
    outputs = OutputTransaction[ResultData](output_options.overwrite, input_paths)
    result_writers = {
        **formats.GEOPACKAGE_WRITERS,
        **formats.GEOTIFF_WRITERS,
        **formats.UNIT_TABLE_WRITERS,
    }
    for name in output_options.results:
        outputs.add_file(name, result_writers)
    suffixes = _list_output_file_extensions(output_options)
    if formats.GEOTIFF_WRITERS.keys() & suffixes and not is_raster_path(arguments[-1]):
        raise geotiff.build_cells_required_error()
    outputs.add_file(output_options.map, formats.build_map_writers(page_options))
    dendrogram_writers = formats.build_image_writers(lambda _: result.plot_dendrogram())
    outputs.add_file(output_options.dendrogram, dendrogram_writers)
    curve_writers = formats.build_image_writers(lambda _: result.plot_curve())
    outputs.add_file(output_options.curve, curve_writers)
    plane_writers = formats.build_image_writers(lambda _: geoclust.plot_som(result))
    outputs.add_file(output_options.planes, plane_writers)
    page_option_names = {option.name for option in common.PAGE_OPTIONS}
    call_options = {name: value for name, value in options.items() if name not in page_option_names}
    result = build_result(*arguments, **call_options)
    result = result.with_names(page_options.names)
    write_warnings = _write_outputs_and_collect_warnings(outputs, result.data, options)
    reports.print_result(result.data, output_options.as_json)
    reports.print_warnings_and_written_files(
        [*result.diagnostics, *write_warnings], outputs.file_names
    )


def run_compare(
    source: str, title: str | None, output_options: OutputOptions, options: OptionValues
) -> None:
    page_writers = formats.build_comparison_page_writers(title)
    input_paths = _list_input_paths([source], options)
    outputs = OutputTransaction[ComparisonData](output_options.overwrite, input_paths)
    outputs.add_file(output_options.output, {**formats.SCORE_TABLE_WRITERS, **page_writers})
    outputs.add_file(output_options.map, page_writers)
    compare: Callable[..., ComparisonData] = geoclust.compare  # validates the options
    comparison = compare(source, **options)
    write_warnings = _write_outputs_and_collect_warnings(outputs, comparison, options)
    reports.print_comparison(comparison, output_options.as_json)
    reports.print_warnings_and_written_files(
        [*comparison.diagnostics, *write_warnings], outputs.file_names
    )


def run_inspect(source: str, output_options: OutputOptions, options: OptionValues) -> None:
    input_paths = _list_input_paths([source], options)
    outputs = OutputTransaction[InspectionData](output_options.overwrite, input_paths)
    outputs.add_file(output_options.output, formats.GRAPH_WRITERS)
    inspect: Callable[..., InspectionData] = geoclust.inspect
    inspection = inspect(source, **options)
    write_warnings = _write_outputs_and_collect_warnings(outputs, inspection, options)
    reports.print_inspection(inspection, output_options.as_json)
    reports.print_warnings_and_written_files(
        [*inspection.diagnostics, *write_warnings], outputs.file_names
    )


def export_stored_result(
    result_path: str, store_names: bool, output_options: OutputOptions, options: OptionValues
) -> None:
    """Export the result at `result_path`. With `store_names`, also update its region names."""
    page_options = PageOptions.from_options(options)
    if not output_options.output and not store_names:
        raise GeoclustError("map_output_required")
    if store_names and page_options.names is None:
        raise GeoclustError("names_required")
    input_paths = _list_input_paths([result_path], options)
    outputs = OutputTransaction[ResultData](output_options.overwrite, input_paths)
    outputs.add_file(
        output_options.output,
        {**formats.build_map_writers(page_options), **formats.GEOTIFF_WRITERS},
    )
    if store_names:
        outputs.add_in_place_update(
            result_path,
            {
                ".gpkg": partial(
                    geopackage.copy_geopackage_with_new_region_names, Path(result_path).expanduser()
                )
            },
        )
    with collect_warnings() as load_warnings:
        result = geoclust.load(result_path).with_names(page_options.names).data
    write_warnings = _write_outputs_and_collect_warnings(outputs, result, options)
    reports.print_warnings_and_written_files([*load_warnings, *write_warnings], outputs.file_names)
