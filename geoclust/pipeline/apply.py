"""`apply`: assign new units to the regions of a fitted result."""

from dataclasses import replace

import numpy as np

from geoclust.errors import warn
from geoclust.evaluation.scores import compute_spatial_scores
from geoclust.inputs.layer import Layer
from geoclust.inputs.readers.dispatch import list_auxiliary_sources
from geoclust.inputs.readers.vector_files import resolve_existing_paths
from geoclust.options import arguments, common
from geoclust.options.settings import ExecutionOptions
from geoclust.options.signatures import add_options_to_signature_and_docstring
from geoclust.pipeline import assignment, rule_assignment
from geoclust.pipeline.assemble import Partition, assemble_result
from geoclust.pipeline.execution import configure_run_and_collect_warnings
from geoclust.pipeline.region_table import copy_names_and_colors
from geoclust.pipeline.result import Result, load
from geoclust.results.data import ResultData
from geoclust.type_aliases import FilePath, Source

ASSIGNMENT_FUNCTIONS = {
    "rules": rule_assignment.assign_by_rules,
    "place": assignment.assign_by_location,
    "likeness": assignment.assign_by_nearest_mean,
}
_FIT_ONLY_OPTIONS = (
    *("contiguous", "stability", "start", "max_moved", "fixed", "together", "against"),
    *("min_size", "max_size", "balance"),
)


@add_options_to_signature_and_docstring(common.SOURCE, *common.APPLY_OPTIONS)
def apply(result: Result | FilePath, source: Source, **options: object) -> Result:
    """Assign new units, such as ungauged sites, to the regions of an earlier result.

    Number parsing, missing values and adjacency follow the fit, unless options override them.

    Parameters
    ----------
    result : Result or path
        The result, or the GeoPackage that it was written to.

    Returns
    -------
    Result
        Regions keep their numbers, names and colors. A unit that meets no rule, or lies in no
        region, gets none. By place, polygons gain `overlap`; by likeness, units gain `distance`.
        By rules and by likeness, `unlike` flags the units that are far from all fitted units.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")
    >>> result = geoclust.regionalize(basins[:100], ["elev_mean", "relief"], 3)
    >>> geoclust.apply(result, basins[100:]).regions["n_units"].tolist()
    [5, 13, 22]
    """
    option_values = arguments.validate_options_and_fill_defaults(common.APPLY_OPTIONS, options)
    overrides = {name: value for name, value in option_values.items() if value is not None}
    with configure_run_and_collect_warnings(
        ExecutionOptions.from_options(overrides)
    ) as diagnostics:
        fitted_result = result if isinstance(result, Result) else load(result)
        fitted = fitted_result.data
        read_options, layer = assignment.inherit_read_options_and_open_layer(
            source, fitted, overrides
        )
        mode = str(overrides.get("by") or _choose_assignment_mode(fitted, layer))
        assigned = ASSIGNMENT_FUNCTIONS[mode](fitted, layer, overrides)
        dataset, tree = assigned.dataset, assigned.tree
        outlier_mask = assigned.unit_fields.get("unlike", False)
        if np.any(outlier_mask):
            warn("units_unlike_regions", units=dataset.unit_names[np.asarray(outlier_mask)])

        fit_params = fitted.run.params
        params = {name: fit_params[name] for name in fit_params if name not in _FIT_ONLY_OPTIONS}
        params |= option_values | dataset.settings.to_options() | read_options.to_options()
        params["transform"] = fit_params.get("transform")
        region_numbers = np.arange(1, tree.k + 1) if tree else fitted.regions["region"].to_numpy()
        partition = Partition(
            method=fitted.run.method,
            labels=assigned.labels,
            region_numbers=region_numbers,
            scores=compute_spatial_scores(dataset.adjacency, assigned.labels),
            params=params | {"k": len(region_numbers), "by": mode},
            column_scores=[] if mode == "place" else fitted.run.columns,
            tree=tree,
            means=assigned.means,
            mean_columns=assigned.mean_columns,
            unit_fields=assigned.unit_fields,
            needs_rules=tree is not None,
        )
        applied = assemble_result(dataset, partition, diagnostics)
    regions = copy_names_and_colors(applied.regions, fitted.regions)
    if mode == "place" and not layer.units.is_polygonal:
        regions = assignment.copy_fitted_geometry_and_measures(regions, fitted)
    graph_sources = dataset.settings.graph_options.input_sources
    input_paths = resolve_existing_paths(
        source, *list_auxiliary_sources(read_options), *graph_sources
    )
    return Result(replace(applied, regions=regions), [*fitted_result.input_paths, *input_paths])


def _choose_assignment_mode(fitted: ResultData, layer: Layer) -> str:
    """Return the default of the option `by`, with a warning if no exact rules are available."""
    tree = fitted.run.tree
    if tree is not None and tree.has_rules and not tree.n_moved and not fitted.run.is_edited:
        return "rules"
    mode = "place" if layer.units.has_geometry and fitted.spatial_units.has_geometry else "likeness"
    warn("assignment_not_exact", by=mode)
    return mode
