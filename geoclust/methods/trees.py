"""The base classes of the tree methods, and prediction by a fitted tree."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from geoclust.conditions import LevelSet
from geoclust.errors import GeoclustError, UnreachableKError, warn
from geoclust.graphs import Adjacency
from geoclust.inputs.columns import Column
from geoclust.inputs.preprocessing.features import Features
from geoclust.inputs.preprocessing.smoothing import (
    NeighborhoodMean,
    NeighborhoodMeans,
    compute_neighborhood_means,
)
from geoclust.methods.base import Fit, build_too_few_distinct_units_error
from geoclust.methods.bounds import Bounds, PerSizeValue, round_size_for_display
from geoclust.methods.parameters import FeatureRegionalizer
from geoclust.methods.sample import EstimatorInput
from geoclust.tree import Tree
from geoclust.type_aliases import GraphObject, Table


class FittedTree(NamedTuple):
    tree: Tree  # may have fewer than k leaves
    leaf_ids: np.ndarray  # the leaf node of each row


class TreeRegionalizer(FeatureRegionalizer):
    """A top-down method, whose tree can be cut at a smaller k."""

    def _store_tree(self, tree: Tree, leaf_ids: np.ndarray) -> None:
        self.tree_ = tree
        self.heights_ = np.array([split.height for split in tree.splits])
        self._leaf_ids = leaf_ids

    def cut(self, n_clusters: int) -> np.ndarray:
        """Return the labels after the first `n_clusters` - 1 splits of the fitted tree."""
        check_is_fitted(self, "tree_")
        return self.tree_.label_nodes_at_cut(n_clusters)[self._leaf_ids]

    def _truncate_hierarchy(self, k: int) -> None:
        truncated_tree = self.tree_.cut(k)
        self._store_tree(
            truncated_tree, np.array(truncated_tree.list_leaves_in_label_order())[self.labels_]
        )


class RuleTreeRegionalizer(TreeRegionalizer):
    """A tree whose splits are conditions on columns, so that it can predict for new units."""

    _means: NeighborhoodMeans

    def _store_tree(self, tree: Tree, leaf_ids: np.ndarray) -> None:
        super()._store_tree(tree, leaf_ids)
        self._means = {name: mean for name, mean in self._means.items() if name in tree.columns}
        self.rules_ = tree.rules()

    def _fit_tree_with_min_size(
        self,
        features: Features,
        k: int,
        min_size: PerSizeValue | Literal["auto"],
        build_tree: Callable[[Bounds], FittedTree],
        means: NeighborhoodMeans,
    ) -> Fit:
        """Return the fit from `build_tree`. An automatic `min_size` is relaxed to reach `k`."""
        if min_size == "auto":
            candidate_bounds = list(
                Bounds.from_automatic_min_size(features, k).iter_relaxed_automatic_bounds()
            )
        else:
            candidate_bounds = [Bounds.from_min_size(features, min_size)]
            if candidate_bounds[0].is_lower_bound_active:
                candidate_bounds[0].check_k_feasible(np.zeros(len(features), int), k)
        for bounds in candidate_bounds:
            tree, leaf_ids = build_tree(bounds)
            if tree.k == k:
                break
        else:
            if not bounds.is_lower_bound_active:
                raise build_too_few_distinct_units_error(k, tree.k)
            raise UnreachableKError(
                "tree_stopped_by_min_size",
                min_size=round_size_for_display(bounds.min_size),
                region_count=tree.k,
                k=k,
            )
        self._means = means
        self._store_tree(tree, leaf_ids)
        self.min_size_ = bounds.effective_min_size
        is_per_size = min_size != "auto" and len(features.sizes) > 1
        resolved_options = {} if is_per_size else {"min_size": self.min_size_}
        return Fit(
            self.cut(k), tree, self._means, resolved_options=resolved_options, bounds=(bounds,)
        )

    def predict(
        self, X: Table, *, graph: GraphObject | None = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Label new units by the fitted rules.

        Parameters
        ----------
        X : GeoDataFrame, DataFrame or array
            Must contain the columns that the splits use.
        graph, sample_weight : optional
            As in `fit`. They define the neighborhood means.

        Returns
        -------
        numpy.ndarray
            Labels from 0, and -1 where a split encounters a level that the fit did not see.
        """
        check_is_fitted(self, "tree_")
        with self._use_thread_limit_and_hint_keywords():
            inputs = EstimatorInput.from_table(X)
            source_names = get_source_column_names(self.tree_.columns, self._means)
            kinds = {
                encoder.name: encoder.kind
                for encoder in self.encoders_
                if encoder.name in source_names
            }
            columns = self._read_prediction_columns(inputs, kinds)
            adjacency = inputs.build_adjacency(graph) if self._means else None
            edge_length_km = (
                None if adjacency is None else inputs.units.estimate_neighbor_distance_km(adjacency)
            )
            means = {
                name: mean.rescale_to_edge_length(edge_length_km)
                for name, mean in self._means.items()
            }
            weights = inputs.read_normalized_weights(sample_weight)
            return predict_labels_and_neighborhood_means(
                self.tree_, means, columns, adjacency, weights
            )[0]


def get_source_column_names(
    split_column_names: Iterable[str], means: Mapping[str, NeighborhoodMean]
) -> set[str]:
    """Return the input columns that the splits use, directly or through one of `means`."""
    return {means[name].column if name in means else name for name in split_column_names}


def compute_neighborhood_mean_columns(
    means: Mapping[str, NeighborhoodMean],
    columns: list[Column],
    adjacency: Adjacency | None,
    weights: np.ndarray,
) -> list[Column]:
    """Return the values of the neighborhood `means`. Raises an error if they lack a graph."""
    if not means:
        return []
    if adjacency is None:
        raise GeoclustError("rules_require_graph")
    return compute_neighborhood_means(means, columns, adjacency, weights)


def predict_labels_and_neighborhood_means(
    tree: Tree,
    means: Mapping[str, NeighborhoodMean],
    columns: list[Column],
    adjacency: Adjacency | None,
    weights: np.ndarray,
) -> tuple[np.ndarray, list[Column]]:
    """Return the labels (-1 where no rule matches) and the values of the neighborhood `means`."""
    mean_columns = compute_neighborhood_mean_columns(means, columns, adjacency, weights)
    columns_by_name = {column.name: column for column in [*columns, *mean_columns]}
    labels = tree.predict(columns_by_name, len(weights))
    if (labels < 0).any():
        _warn_unseen_levels(tree, columns, labels < 0)
    return labels, mean_columns


def _warn_unseen_levels(tree: Tree, columns: list[Column], is_unassigned: np.ndarray) -> None:
    """Warn about the levels of the unassigned units that no condition of `tree` lists."""
    conditions = [condition for split in tree.splits for condition in split.conditions]
    level_sets = [condition for condition in conditions if isinstance(condition, LevelSet)]
    known_levels = {(item.column, level) for item in level_sets for level in item.levels}
    for column in columns:
        if not column.levels:
            continue
        codes = np.unique(column.values[is_unassigned]).astype(int)
        levels = [column.levels[code] for code in codes]
        unseen_levels = [level for level in levels if (column.name, level) not in known_levels]
        if unseen_levels:
            warn("levels_not_in_rules", column=column.name, levels=unseen_levels)
