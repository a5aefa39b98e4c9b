"""Repeated fits: the grid of a comparison, and the refits that measure stability."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from geoclust import progress
from geoclust.errors import GeoclustError, UnreachableKError, warn
from geoclust.evaluation import stability
from geoclust.evaluation.scores import Scores
from geoclust.messages import Diagnostic
from geoclust.methods.base import Fit
from geoclust.methods.ordering import order_units_canonically
from geoclust.options import common
from geoclust.options.arguments import RegionCount
from geoclust.options.methods import TradeOff
from geoclust.options.settings import ExecutionOptions, PreprocessingOptions, StabilityOptions
from geoclust.pipeline.execution import run_tasks_on_threads_or_dask
from geoclust.pipeline.fitting import FitData, ModelConfig, fit_and_score_each_k
from geoclust.results.exploration import TradeOffCurve

MAX_FITS = 5_000  # the limit on the tasks of one comparison
_SHARED_GRID_OPTIONS = (common.SEED, common.CONTIGUOUS)  # `vary` accepts these for any method


@dataclass(frozen=True)
class FitTask:
    """One worker's task: fit `config`, which includes `varied_options`, at each of `ks`."""

    config: ModelConfig
    varied_options: dict[str, object]
    ks: Sequence[RegionCount]

    @property
    def setting(self) -> str:
        """The method and its varied options, such as "hierarchical linkage=ward"."""
        assignments = (
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.varied_options.items()
        )
        return " ".join([self.config.method.name, *assignments])


class FitSummary(NamedTuple):
    """The parts of a fit that a comparison needs, small enough to send back from a cluster."""

    labels: np.ndarray
    scores: Scores
    seconds: float
    resolved_options: Mapping[str, object]
    diagnostics: list[Diagnostic]


class Trial(NamedTuple):
    task: FitTask
    k: RegionCount
    outcome: FitSummary | UnreachableKError


def build_grid_tasks(
    configs: list[ModelConfig],
    grid: Mapping[str, list[str]],
    ks: list[RegionCount],
    preprocessing: PreprocessingOptions,
) -> list[FitTask]:
    """Return a task for each setting in `grid` and each k. A nested method's task has all `ks`."""
    variable_names = {
        option.name
        for config in configs
        for option in (*_SHARED_GRID_OPTIONS, *config.method.options)
    }
    if unknown := [name for name in grid if name not in variable_names]:
        raise GeoclustError("option_not_variable", name=unknown[0], known=sorted(variable_names))
    tasks = []
    for base_config in configs:
        axes = {
            option.name: [
                option.validate_value_with_ambiguity_check(value) for value in grid[option.name]
            ]
            for option in (*_SHARED_GRID_OPTIONS, *base_config.method.options)
            if option.name in grid
        }
        for values in product(*axes.values()):
            varied_options = dict(zip(axes, values, strict=True))
            config = base_config.replace_options(varied_options)
            config.check_options_supported(preprocessing)
            k_groups = [ks] if config.model.is_nested() else [[k] for k in ks]
            tasks += [FitTask(config, varied_options, k_group) for k_group in k_groups]
            if len(tasks) > MAX_FITS:
                raise GeoclustError("too_many_fits", limit=MAX_FITS)
    return tasks


def run_trials(
    tasks: list[FitTask], data: FitData, execution: ExecutionOptions, description: str
) -> list[Trial]:
    """Return the trials of all `tasks`, in task order and then by ascending k."""
    return list(
        chain(*run_tasks_on_threads_or_dask(_run_fit_task, data, tasks, execution, description))
    )


def _run_fit_task(data: FitData, task: FitTask) -> list[Trial]:
    """Return the trials of `task` by ascending k."""
    trials = []
    for k, outcome in fit_and_score_each_k(task.config, task.ks, data):
        if isinstance(outcome, UnreachableKError):
            trials.append(Trial(task, k, outcome.with_traceback(None)))
        else:
            fit = outcome.fit
            labels = fit.labels.astype(np.min_scalar_type(fit.k))
            summary = FitSummary(
                labels, outcome.scores, outcome.seconds, fit.resolved_options, outcome.diagnostics
            )
            trials.append(Trial(task, k, summary))
    return trials[::-1]


def collect_failed_ks_and_warn(trials: list[Trial]) -> dict[str, list[RegionCount]]:
    """Return the failed values of k by setting, and warn once for each. Raises if all failed."""
    failed_ks: dict[str, list[RegionCount]] = {}
    reasons: dict[str, Diagnostic] = {}  # at each setting's lowest failed k
    for task, k, outcome in trials:
        if isinstance(outcome, UnreachableKError):
            failed_ks.setdefault(task.setting, []).append(k)
            reasons.setdefault(task.setting, outcome.diagnostic)
    if sum(map(len, failed_ks.values())) == len(trials):
        raise GeoclustError(reasons[trials[0].task.setting])
    for setting, ks in failed_ks.items():
        warn("setting_failed", setting=setting, ks=ks, reason=reasons[setting])
    return failed_ks


def emit_trial_warnings(trials: list[Trial]) -> None:
    """Issue each distinct warning once per setting, listing the values of k that raised it."""
    ks_by_warning: dict[tuple[str, Diagnostic], list[RegionCount]] = {}
    for task, k, fit in trials:
        for diagnostic in fit.diagnostics if isinstance(fit, FitSummary) else []:
            ks_by_warning.setdefault((task.setting, diagnostic), []).append(k)
    for (setting, diagnostic), ks in ks_by_warning.items():
        warn("setting_warning", setting=setting, ks=ks, warning=diagnostic)


def compute_trade_off_curve(
    task: FitTask, trade_off: TradeOff, data: FitData, execution: ExecutionOptions
) -> TradeOffCurve:
    """Return the scores of `task` at each value of the trade-off option, and at "auto"."""
    option, values = trade_off.option, ("auto", *trade_off.values)
    tasks = [replace(task, config=task.config.replace_options({option: value})) for value in values]
    trials = run_trials(tasks, data, execution, f"Varying {option}")
    rows = [
        {option: fit.resolved_options[option], "automatic": value == "auto", "k": k, **fit.scores}
        for value, (_, k, fit) in zip(values, trials, strict=True)
        if isinstance(fit, FitSummary)
    ]
    columns = [option, "automatic", "k", "explained", "pieces", "inner_links"]
    table = pd.DataFrame(rows, columns=columns).sort_values(option, ignore_index=True)
    return TradeOffCurve(task.config.method.title, trade_off, table)


@dataclass(frozen=True)
class _RefitInput:
    config: ModelConfig
    data: FitData
    within_region_std: np.ndarray
    seed: int


def estimate_stability(
    fit: Fit,
    config: ModelConfig,
    data: FitData,
    options: StabilityOptions,
    execution: ExecutionOptions,
) -> stability.StabilityScores:
    """Return the stability of `fit` over `options.stability` refits to noisy features."""
    k, n_refits = fit.k, options.stability
    if k > stability.MAX_REGIONS:
        raise GeoclustError("stability_region_limit", limit=stability.MAX_REGIONS, k=k)
    # Noise is drawn per unit, so a canonical order makes it independent of the row order.
    units = order_units_canonically(data.features, data.adjacency)
    adjacency = None if data.adjacency is None else units.adjacency
    data = FitData(data.features.take(units.rows), adjacency)
    labels = fit.labels[units.rows]
    within_region_std = stability.compute_pooled_within_region_std(data.features, labels)
    refit_input = _RefitInput(
        config.replace_options({"k": k}), data, within_region_std, options.seed
    )
    outcomes = run_tasks_on_threads_or_dask(
        _refit_with_noise, refit_input, range(n_refits), execution, "Refitting"
    )
    refits = [refit for refit in outcomes if refit is not None]
    if not refits:
        raise GeoclustError("all_refits_failed", k=k)
    if len(refits) < n_refits:
        warn("refits_failed", count=n_refits - len(refits), k=k)
    with progress.track_step("Finding stable cores"):
        scores = stability.compute_stability_scores(labels, refits)
    return replace(
        scores,
        confidence=units.restore_row_order(scores.confidence),
        cores=units.restore_row_order(scores.cores),
    )


def _refit_with_noise(refit: _RefitInput, refit_index: int) -> np.ndarray | None:
    """Return the labels of one fit to perturbed features, or None if its k is unreachable."""
    seed = np.random.SeedSequence([refit.seed, refit_index])
    features = stability.perturb_features(refit.data.features, refit.within_region_std, seed)
    data = replace(refit.data, features=features)
    config = refit.config.replace_options({"seed": int(seed.generate_state(1)[0])})
    try:
        fit = config.enforce_contiguity_if_enabled(config.fit_model(data), data)
    except UnreachableKError:
        return None
    return fit.labels.astype(np.uint16)
