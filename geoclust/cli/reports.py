"""Printing a command's report, as a text summary or as one JSON object."""

import json
import sys
from collections.abc import Iterable, Sequence

from geoclust import graphs
from geoclust.cli.diagnostics import print_diagnostic
from geoclust.export import display, summaries
from geoclust.messages import Diagnostic, format_list
from geoclust.results.data import ResultData
from geoclust.results.exploration import ComparisonData, InspectionData
from geoclust.results.schema import encode_diagnostic
from geoclust.results.tables import get_column_by_region_number
from geoclust.type_aliases import JsonObject


def print_warnings_and_written_files(
    diagnostics: Iterable[Diagnostic], output_names: Sequence[str]
) -> None:
    for diagnostic in diagnostics:
        print_diagnostic("note", diagnostic)
    if output_names:
        print(f"Wrote {format_list(output_names)}", file=sys.stderr)


def _count_edges_and_components(result: ResultData) -> dict[str, int | None]:
    """Return the numbers of edges and components among the units that have a region."""
    if result.adjacency is None:
        return {"links": 0, "components": None}
    adjacency = graphs.extract_subgraph(result.adjacency, result.labels.notna().to_numpy())
    n_components = int(graphs.label_components(adjacency).max()) + 1
    return {"links": adjacency.nnz // 2, "components": n_components}


def print_result(result: ResultData, as_json: bool) -> None:
    if not as_json:
        display.print_blocks(summaries.summarize_result(result))
        return
    report = {
        "n_units": len(result.units),
        "k": result.k,
        "method": result.run.method,
        "params": result.run.params,
        "scores": result.scores,
        "graph": _count_edges_and_components(result),
        "rules": get_column_by_region_number(result, "rule"),
        "obeyed": get_column_by_region_number(result, "obeyed"),
        "elsewhere": get_column_by_region_number(result, "elsewhere"),
        "curve": result.run.curve,
        **_encode_warnings(result.run.diagnostics),
    }
    print(json.dumps(report))


def _encode_warnings(diagnostics: Sequence[Diagnostic]) -> JsonObject:
    encoded = list(map(encode_diagnostic, diagnostics))
    return {"warnings": list(map(str, diagnostics)), "diagnostics": encoded}


def print_comparison(comparison: ComparisonData, as_json: bool) -> None:
    if not as_json:
        display.print_blocks(summaries.summarize_comparison(comparison))
        return
    table = comparison.table.astype(object).where(comparison.table.notna(), None)
    report = {"table": table.to_dict("records"), "best_k": comparison.best_k}
    print(json.dumps(report | _encode_warnings(comparison.diagnostics)))


def print_inspection(inspection: InspectionData, as_json: bool) -> None:
    if not as_json:
        display.print_blocks(summaries.summarize_inspection(inspection))
        return
    sizes = inspection.component_sizes
    table_names = ("columns", "islands", "overlaps", "exclaves", "changed_links")
    tables = {name: getattr(inspection, name) for name in table_names}
    report = {
        "n_units": len(inspection.layer.frame),
        "crs": inspection.crs_name,
        "invalid": inspection.invalid,
        "graph": {"links": inspection.n_edges, "components": sizes and len(sizes), "sizes": sizes},
        **{
            name: [] if table is None else table.to_dict("records")
            for name, table in tables.items()
        },
        **_encode_warnings(inspection.diagnostics),
    }
    print(json.dumps(report, default=str))
