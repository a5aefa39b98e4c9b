"""DIVCLUS-T and C-DIVCLUS-T as scikit-learn estimators."""

from dataclasses import dataclass, replace
from typing import Literal

from geoclust.errors import GeoclustError
from geoclust.graphs import Adjacency
from geoclust.inputs.preprocessing.features import Features
from geoclust.inputs.preprocessing.smoothing import (
    compute_neighborhood_means,
    define_single_scale_means,
)
from geoclust.methods.base import Fit, document_estimator
from geoclust.methods.bounds import Bounds, PerSizeValue
from geoclust.methods.divisive import criterion
from geoclust.methods.divisive.builder import TreeBuilder
from geoclust.methods.parameters import generate_init
from geoclust.methods.trees import FittedTree, RuleTreeRegionalizer
from geoclust.options.settings import Settings


@dataclass(frozen=True)
class _DivclusTSettings(Settings):
    min_size: PerSizeValue | Literal["auto"]


@dataclass(frozen=True)
class _CDivclusTSettings(_DivclusTSettings):
    alpha: float | str
    smooth: int


class _DivisiveTree(RuleTreeRegionalizer):
    supported_fit_arguments = ("size", "dissimilarity")
    min_size: PerSizeValue | str

    def _fit_divisive_tree(
        self, features: Features, adjacency: Adjacency | None, settings: _CDivclusTSettings
    ) -> Fit:
        k = self._validate_k(len(features))
        numeric_names = [column.name for column in features.columns if not column.levels]
        means = define_single_scale_means(numeric_names, settings.smooth)
        mean_columns = []
        if adjacency is not None:
            mean_columns = compute_neighborhood_means(
                means, features.columns, adjacency, features.weights
            )
        elif settings.smooth:
            raise GeoclustError("smooth_requires_graph")
        mean_by_source = {means[column.name].column: column for column in mean_columns}
        split_columns = [mean_by_source.get(column.name, column) for column in features.columns]
        alpha = 1.0 if adjacency is None else settings.alpha
        split_criterion = criterion.build_criterion(features, adjacency, alpha)

        def build_tree(bounds: Bounds) -> FittedTree:
            builder = TreeBuilder(split_columns, features, split_criterion)
            builder.grow_tree(k, bounds)
            return FittedTree(builder.tree, builder.leaf_ids)

        fit = self._fit_tree_with_min_size(features, k, settings.min_size, build_tree, means)
        self.alpha_ = split_criterion.alpha
        return replace(
            fit,
            means=means,
            mean_columns=mean_columns,
            resolved_options={**fit.resolved_options, "alpha": self.alpha_},
        )

    def is_nested(self) -> bool:
        return self.min_size != "auto"


@document_estimator
@generate_init
class DivclusT(_DivisiveTree):
    """DIVCLUS-T: a tree of binary splits on single columns, minimizing the inertia of all.

    Attributes
    ----------
    labels_ : numpy.ndarray
        Each unit's region, from 0 and largest first.
    rules_ : list of str
        Each region's rule.
    tree_ : Tree
        The splits, in order. It is printable.
    heights_ : numpy.ndarray
        The decrease in the criterion at each split.
    min_size_ : float
        The lower bound on region size that was used.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")[["elev_mean", "relief", "geometry"]]
    >>> geoclust.DivclusT(2).fit(basins).rules_
    ['relief <= 353', 'relief > 353']
    """

    min_size: PerSizeValue | str = None

    def _fit(self, features: Features, adjacency: Adjacency | None) -> Fit:
        min_size = self._read_settings(_DivclusTSettings).min_size
        settings = _CDivclusTSettings(min_size, alpha=1.0, smooth=0)
        return self._fit_divisive_tree(features, None, settings)


@document_estimator
@generate_init
class CDivclusT(_DivisiveTree):
    """C-DIVCLUS-T: DIVCLUS-T with a criterion that penalizes separating similar neighbors.

    With no graph it is DIVCLUS-T.

    Attributes
    ----------
    labels_ : numpy.ndarray
        Each unit's region, from 0 and largest first.
    rules_ : list of str
        Each region's rule.
    tree_ : Tree
        The splits, in order. It is printable.
    heights_ : numpy.ndarray
        The decrease in the criterion at each split.
    alpha_, min_size_ : float
        The values that were used.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")[["elev_mean", "relief", "geometry"]]
    >>> model = geoclust.CDivclusT(2).fit(basins)
    >>> model.rules_
    ['elev_mean > 410', 'elev_mean <= 410']
    >>> model.predict(basins[:3]).tolist()
    [0, 0, 0]
    """

    alpha: float | str = "auto"
    min_size: PerSizeValue | str = "auto"
    smooth: int = 0

    def _fit(self, features: Features, adjacency: Adjacency | None) -> Fit:
        settings = self._read_settings(_CDivclusTSettings)
        if adjacency is None and settings.min_size == "auto":
            # Only the spatial term favors single-unit leaves, so no bound is needed.
            settings = replace(settings, min_size=None)
        return self._fit_divisive_tree(features, adjacency, settings)
