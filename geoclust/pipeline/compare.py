"""`compare`: fit a grid of methods, options and values of k to one preprocessed dataset."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from geoclust.errors import GeoclustError, warn
from geoclust.evaluation.validation import compute_external_validation_scores
from geoclust.export import display, formats, summaries
from geoclust.export.files.outputs import OutputTransaction
from geoclust.inputs.lazy_columns import parse_raster_option
from geoclust.inputs.readers.dispatch import list_auxiliary_sources
from geoclust.inputs.readers.vector_files import resolve_existing_paths
from geoclust.options import arguments, common
from geoclust.options.arguments import RegionCount
from geoclust.options.methods import (
    METHODS,
    Method,
    get_method_declaration,
    merge_options_of_all_methods,
)
from geoclust.options.settings import (
    ExecutionOptions,
    PreprocessingOptions,
    ReadOptions,
    ScalingOptions,
)
from geoclust.options.signatures import add_options_to_signature_and_docstring
from geoclust.pipeline import trials
from geoclust.pipeline.assemble import expand_to_all_units
from geoclust.pipeline.dataset import Dataset, build_dataset, read_layer_and_feature_columns
from geoclust.pipeline.execution import configure_run_and_collect_warnings
from geoclust.pipeline.fitting import FitData, ModelConfig
from geoclust.pipeline.trials import FitSummary, FitTask
from geoclust.progress import Phase
from geoclust.results.exploration import ComparisonData, FitRequest
from geoclust.type_aliases import FilePath, Names, Source


@dataclass(repr=False, eq=False)
class Comparison(ComparisonData):
    """The scores and labels of the fits that `compare` made.

    Attributes
    ----------
    table : pandas.DataFrame
        A row of scores for each setting and k.
    labels : pandas.DataFrame
        A column for each row of `table`, with each unit's region.
    best_k : int
        The k with the best Calinski-Harabasz index, over the settings that have a fit at that k.
    warnings : list of str
        The warnings about the input, then those of each fit.

    Examples
    --------
    >>> comparison = geoclust.compare("data/jacksboro.gpkg", "elev_*", 3, "kmeans,skater")
    >>> comparison.agreement().shape
    (2, 2)
    >>> comparison.save(table="scores.csv", page="comparison.html")
    """

    input_paths: Sequence[Path] = ()

    @property
    def alpha_curve(self) -> pd.DataFrame | None:
        """C-DIVCLUS-T's scores along alpha at `best_k`, if it was among the methods."""
        return None if self.trade_off is None else self.trade_off.table

    def __repr__(self) -> str:
        return repr(self.table)

    def __str__(self) -> str:
        return display.render_text(summaries.summarize_comparison(self))

    def _repr_html_(self) -> str:
        blocks = summaries.summarize_comparison(self)
        return display.render_html(summaries.append_warnings(blocks, self.warnings))

    def save(
        self,
        table: FilePath | None = None,
        page: FilePath | None = None,
        *,
        title: str | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write the table, the offline page, or both.

        Parameters
        ----------
        table : path, optional
            A .csv or .xlsx file.
        page : path, optional
            An .html file, with the curves, small maps and the agreement.
        title : str, optional
            The title of the page.
        overwrite : bool, default False
            Replace files that exist.
        """
        transaction = OutputTransaction[ComparisonData](overwrite, self.input_paths)
        transaction.add_file(table, formats.SCORE_TABLE_WRITERS)
        transaction.add_file(page, formats.build_comparison_page_writers(title))
        transaction.write_and_commit_files(self)


@add_options_to_signature_and_docstring(
    common.SOURCE,
    common.COLUMNS,
    common.K,
    common.COMPARED_METHODS,
    common.VARY,
    *merge_options_of_all_methods(),
    *common.COMMON_OPTIONS,
    common.SCHEDULER,
)
def compare(
    source: Source,
    columns: Names | None = None,
    k: int | str | Iterable[int] = "auto",
    methods: Names | None = None,
    vary: Mapping[str, Iterable[object]] | Names | None = None,
    **options: object,
) -> Comparison:
    """Fit several methods and settings at each k.

    Every fit equals a `regionalize` with the same options. A method-specific option, passed as a
    keyword or in `vary`, applies to the methods that declare it.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> vary = {"linkage": ["ward", "average"]}
    >>> comparison = geoclust.compare("data/jacksboro.gpkg", "elev_*", "3:4", "hierarchical", vary)
    >>> comparison.table["setting"].unique().tolist()
    ['hierarchical linkage=ward', 'hierarchical linkage=average']
    """
    declarations = _parse_method_names(methods)
    grid = common.VARY.validate_value(vary) or {}
    method_option_names = {option.name for method in declarations for option in method.options}
    common_options = {name: options[name] for name in options if name not in method_option_names}
    option_values = arguments.validate_options_and_fill_defaults(
        (*common.COMMON_OPTIONS, common.SCHEDULER), common_options
    )
    has_other_features = option_values["series"] or option_values["dissimilarity"] is not None
    if columns is None and has_other_features:
        patterns = []
    else:
        patterns = arguments.validate_nonempty_columns_option(columns)
    ks = arguments.parse_k_candidates(k)
    read_options = ReadOptions.from_options(option_values)
    preprocessing = PreprocessingOptions.from_options(option_values)
    execution = ExecutionOptions.from_options(option_values)
    options_by_method = {
        method.name: option_values | _validate_method_options(method, options)
        for method in declarations
    }
    configs = [
        ModelConfig.from_options(method, options_by_method[method.name]) for method in declarations
    ]
    tasks = trials.build_grid_tasks(configs, grid, ks, preprocessing)

    with configure_run_and_collect_warnings(execution) as diagnostics:
        layer, feature_columns = read_layer_and_feature_columns(
            source, patterns, read_options, preprocessing
        )
        is_spatial = any(task.config.is_spatial for task in tasks)
        dataset = build_dataset(layer, feature_columns, preprocessing, is_spatial=is_spatial)
        scaling = ScalingOptions.from_options(option_values)
        features = dataset.build_features(scaling, declarations, min(map(int, ks)))
        data = FitData(features, dataset.adjacency)

        outcomes = trials.run_trials(tasks, data, execution, Phase.FIT)
        n_input_diagnostics = len(diagnostics)
        failed_ks = trials.collect_failed_ks_and_warn(outcomes)
        trials.emit_trial_warnings(outcomes)
        fits = [(task, k, fit) for task, k, fit in outcomes if isinstance(fit, FitSummary)]
        labels = [
            expand_to_all_units(fit.labels.astype(np.int32) + 1, dataset.included_mask)
            for *_, fit in fits
        ]
        comparison = Comparison(
            table=_build_score_table(fits, list(grid), dataset),
            labels=pd.DataFrame(dict(enumerate(labels)), layer.frame.index),
            units=layer.units,
            columns=dataset.clustered_column_names,
            descriptive_value_counts={
                column.name: int(np.isfinite(column.values).sum())
                for column in dataset.descriptive_columns
            },
            diagnostics=diagnostics,
            failed_ks=failed_ks,
            requests={
                task.setting: _build_reproducing_fit_request(
                    task, source, patterns, options_by_method
                )
                for task in tasks
            },
            fit_diagnostics=[fit.diagnostics for *_, fit in fits],
            n_input_diagnostics=n_input_diagnostics,
            input_paths=resolve_existing_paths(
                source, *list_auxiliary_sources(read_options), *preprocessing.input_sources
            ),
        )
        if comparison.best_k_warning:
            warn(comparison.best_k_warning)
        for task in tasks:
            if (trade_off := task.config.method.trade_off) and data.adjacency is not None:
                best_k_task = replace(task, ks=[comparison.best_k])
                comparison.trade_off = trials.compute_trade_off_curve(
                    best_k_task, trade_off, data, execution
                )
                break
    return comparison


def _parse_method_names(method_names: Names | None) -> list[Method]:
    """Return the distinct methods in `method_names`. "all" is each one that clusters on columns."""
    entries = common.COMPARED_METHODS.validate_value(method_names)
    names = [name.strip() for entry in entries for name in entry.split(",")]
    if names == ["all"]:
        return [method for method in METHODS.values() if method.has_features]
    methods = [get_method_declaration(name) for name in dict.fromkeys(names or [""])]
    if unsupported := [method.name for method in methods if not method.has_features]:
        raise GeoclustError("method_not_comparable", method=unsupported[0])
    return methods


def _validate_method_options(method: Method, options: Mapping[str, object]) -> dict[str, object]:
    """Return the validated value in `options` of each option that `method` declares."""
    return {
        option.name: option.validate_value_with_ambiguity_check(options.get(option.name))
        for option in method.options
    }


def _build_reproducing_fit_request(
    task: FitTask,
    source: Source,
    columns: list[str],
    options_by_method: Mapping[str, Mapping[str, object]],
) -> FitRequest:
    """Return the arguments with which `regionalize` reproduces the fits of `task`."""

    def get_file_name(path: object) -> str | None:
        return Path(path).name if isinstance(path, str | PathLike) else None

    method, fixed_options = task.config.method, {}
    for option in (*common.COMMON_OPTIONS, *method.options):
        value = options_by_method[method.name][option.name]
        if (
            value is None
            or option in common.EXECUTION_OPTIONS
            or option.name in task.varied_options
        ):
            continue
        if option.name == "raster":
            value = {name: get_file_name(file) for name, file in parse_raster_option(value).items()}
        elif option.kind == "source" and option.name != "crs":
            value = get_file_name(value)
        if value is None or value != option.default:
            fixed_options[option.name] = value
    return FitRequest(
        get_file_name(source), columns, method.name, fixed_options, task.varied_options
    )


def _build_score_table(
    fits: list[tuple[FitTask, RegionCount, FitSummary]], varied_names: list[str], dataset: Dataset
) -> pd.DataFrame:
    table = pd.DataFrame([_build_score_row(task, k, fit, dataset) for task, k, fit in fits])
    key_columns = ["setting", "method", *varied_names, "k"]
    score_columns = [name for name in table if name not in key_columns]
    return table.reindex(columns=key_columns + score_columns)


def _build_score_row(
    task: FitTask, k: RegionCount, fit: FitSummary, dataset: Dataset
) -> dict[str, object]:
    method = task.config.method
    row = {"setting": task.setting, "method": method.name, **task.varied_options, "k": k}
    validation_scores = compute_external_validation_scores(
        dataset.descriptive_columns, dataset.weights, fit.labels.astype(int)
    )
    row |= {**fit.scores, **validation_scores, "seconds": fit.seconds}
    if trade_off := method.trade_off:
        row[f"resolved_{trade_off.option}"] = fit.resolved_options[trade_off.option]
    return row
