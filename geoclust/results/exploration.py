"""The data of a comparison of methods and of an inspection of a layer."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from geoclust.evaluation.validation import MIN_VALUE_COUNT
from geoclust.graphs import Adjacency
from geoclust.inputs.layer import Layer
from geoclust.messages import Diagnostic, build_diagnostic
from geoclust.options.arguments import RegionCount
from geoclust.options.methods import TradeOff
from geoclust.units.base import Units


@dataclass(frozen=True)
class TradeOffCurve:
    """A method's scores along the option that trades homogeneity against contiguity."""

    method_title: str
    declaration: TradeOff
    table: pd.DataFrame


@dataclass(frozen=True)
class FitRequest:
    """The arguments, except k, with which `regionalize` reproduces a fit.

    A path is reduced to its file name, and an object such as a GeoDataFrame to None.
    """

    source: str | None
    columns: list[str]
    method: str
    fixed_options: dict[str, object]  # those that are neither at their default nor varied
    varied_options: dict[str, object]


@dataclass(repr=False, eq=False)
class ComparisonData:
    """`table` has a row for each fit, and `labels` a column for each of those rows."""

    table: pd.DataFrame
    labels: pd.DataFrame
    units: Units
    columns: list[str]
    descriptive_value_counts: dict[str, int]  # non-missing values of each column in `describe`
    diagnostics: list[Diagnostic]
    failed_ks: dict[str, list[RegionCount]]  # by setting: the values of k that gave no result
    requests: dict[str, FitRequest]  # by setting
    fit_diagnostics: list[list[Diagnostic]]  # by row of `table`
    n_input_diagnostics: int  # the leading `diagnostics`, which may contain ids and values
    trade_off: TradeOffCurve | None = None

    @property
    def warnings(self) -> list[str]:
        return list(map(str, self.diagnostics))

    @property
    def summary_table(self) -> pd.DataFrame:
        scores = ["explained", "calinski_harabasz", "pieces", "inner_links"]
        validation_scores = [f"predicted_{name}" for name in self.descriptive_value_counts]
        return self.table[["setting", "k", *scores, *validation_scores, "seconds"]]

    @property
    def validation_summaries(self) -> list[str]:
        """A sentence for each descriptive column, naming the fit that predicts it best."""
        lines = []
        for name, count in self.descriptive_value_counts.items():
            predicted = self.table[f"predicted_{name}"].astype(float)
            if count < MIN_VALUE_COUNT or predicted.isna().all():
                lines.append(f"Nothing can be concluded from {name}: it has too few values.")
            elif predicted.max() <= 0:
                lines.append(f"No fit helps to predict {name}.")
            else:
                setting, k = self.table.loc[predicted.idxmax(), ["setting", "k"]]
                lines.append(
                    f"{name} is predicted best by {setting} at k = {k}: {predicted.max():.0%}."
                )
        return lines

    @property
    def best_k(self) -> int:
        """The k at which Calinski-Harabasz, relative to each setting's best, is highest overall.

        It is averaged over the settings that have a fit at that k. The first perfect fit wins.
        """
        relative_scores = self._compute_relative_calinski_harabasz_by_k()
        return int(relative_scores.idxmax() if len(relative_scores) else self.table["k"].min())

    @property
    def best_k_summary(self) -> str:
        """A sentence that states `best_k`, or why no k is best."""
        if self.table["k"].nunique() == 1:
            return f"There are fits only at k = {self.best_k}, so no k can be called the best."
        if len(self._compute_relative_calinski_harabasz_by_k()) < 2:
            return "No setting has a Calinski-Harabasz index at two values of k, so none is best."
        return f"Over all settings, Calinski-Harabasz is best at k = {self.best_k}."

    @property
    def best_k_warning(self) -> Diagnostic | None:
        """The warning that `best_k` is at an end of the searched range, or None."""
        ks = self._compute_relative_calinski_harabasz_by_k().index
        best_k = self.best_k
        is_perfect = (self.table["within"][self.table["k"] == best_k] == 0).any()
        if len(ks) < 2 or ks[0] < best_k < ks[-1] or is_perfect:
            return None
        return build_diagnostic("best_k_at_range_edge", best_k=best_k, min_k=ks[0], max_k=ks[-1])

    def _compute_relative_calinski_harabasz_by_k(self) -> pd.Series:
        """Return, by k, the mean ratio of the Calinski-Harabasz index to its setting's maximum.

        A setting with an index at only one k cannot rank values of k, and is ignored.
        """
        table = self.table
        scores = table["calinski_harabasz"].astype(float).mask(table["within"] == 0, np.inf)
        by_setting = scores.groupby(table["setting"])
        best_scores = by_setting.transform("max")
        relative_scores = (scores / best_scores).mask(scores == best_scores, 1.0)
        has_several_ks = by_setting.transform("count") > 1
        return relative_scores[has_several_ks].groupby(table["k"]).mean().dropna()

    def agreement(self, k: int | None = None) -> pd.DataFrame:
        """Return the pairwise agreement between the settings' partitions.

        Parameters
        ----------
        k : int, optional
            The number of regions to compare them at; `best_k` by default.

        Returns
        -------
        pandas.DataFrame
            The adjusted Rand index between every two settings.
        """
        rows = self.table[self.table["k"] == (k or self.best_k)]
        labels = self.labels[rows.index].dropna().to_numpy(int).T
        matrix = np.eye(len(rows))
        for first, second in zip(*np.triu_indices(len(rows), 1), strict=True):
            matrix[first, second] = adjusted_rand_score(labels[first], labels[second])
            matrix[second, first] = matrix[first, second]
        return pd.DataFrame(matrix, rows["setting"], rows["setting"])


@dataclass(repr=False, eq=False)
class InspectionData:
    """A layer's column summary and graph report. The graph's fields are None without a graph."""

    layer: Layer
    columns: pd.DataFrame
    invalid: list[object]
    diagnostics: list[Diagnostic]
    adjacency: Adjacency | None = None
    component_sizes: list[int] | None = None
    islands: pd.DataFrame | None = None
    overlaps: pd.DataFrame | None = None
    exclaves: pd.DataFrame | None = None
    changed_links: pd.DataFrame | None = None
    removed_edges: Adjacency | None = None  # by barriers
    added_edges: Adjacency | None = None  # by bridges

    @property
    def warnings(self) -> list[str]:
        return list(map(str, self.diagnostics))

    @property
    def crs_name(self) -> str | None:
        crs = self.layer.units.crs
        return None if crs is None else crs.name

    @property
    def n_edges(self) -> int:
        return 0 if self.adjacency is None else self.adjacency.nnz // 2
