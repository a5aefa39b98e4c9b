"""The scores of a partition, the choice of k by them, and the agreement of two partitions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from sklearn.metrics import adjusted_rand_score

from geoclust import graphs
from geoclust.compute import make_batch_slices, parallel_map, sum_tuples_elementwise
from geoclust.errors import warn
from geoclust.graphs import Adjacency
from geoclust.inputs.preprocessing.encoding import NumericEncoder
from geoclust.inputs.preprocessing.features import Features

Scores: TypeAlias = dict[str, float | None]  # None where a score is undefined

OUTLIER_SHARE = 0.01  # the fraction of the units that counts as a column's outliers
NO_MATCH = -1


def _compute_between_inertia_by_feature(features: Features, labels: np.ndarray) -> np.ndarray:
    """Return each feature's weighted sum of squares between the regions."""
    weights = np.bincount(labels, features.weights)
    sums = graphs.compute_weighted_group_sums(features.matrix, features.weights, labels)
    return (sums[weights > 0] ** 2 / weights[weights > 0, None]).sum(axis=0)


def _compute_within_and_total_inertia(
    distances: np.ndarray, weights: np.ndarray, labels: np.ndarray
) -> tuple[float, float]:
    """Return the within-region and the total inertia, exact for Euclidean `distances`."""
    region_weights = np.bincount(labels, weights).clip(np.finfo(float).tiny)

    def sum_batch(rows: slice) -> tuple[float, float]:
        squares = np.square(distances[rows])
        total = weights[rows] @ squares @ weights
        squares *= labels[rows, None] == labels
        return (weights[rows] / region_weights[labels[rows]]) @ squares @ weights, total

    within, total = sum_tuples_elementwise(
        parallel_map(sum_batch, make_batch_slices(len(distances), 64))
    )
    return float(within) / 2, float(total / weights.sum()) / 2


def score_partition(features: Features, adjacency: Adjacency | None, labels: np.ndarray) -> Scores:
    """Return the scores of `labels`, on the user's dissimilarity or else on the feature matrix.

    With neither, only the spatial scores are returned.
    """
    n_units, k = len(labels), int(labels.max()) + 1
    if features.dissimilarity is not None:
        within, total = _compute_within_and_total_inertia(
            features.dissimilarity, features.weights, labels
        )
        between = total - within  # can be negative if the dissimilarity is not Euclidean
    elif features.columns:
        total = features.total_inertia
        between = 0.0
        if k > 1:
            between = min(float(_compute_between_inertia_by_feature(features, labels).sum()), total)
    else:
        return compute_spatial_scores(adjacency, labels)
    within = total - between if total - between > 1e-12 * total else 0.0
    calinski_harabasz = None
    if 1 < k < n_units and within:
        calinski_harabasz = (between / (k - 1)) / (within / (n_units - k))
    return {
        "explained": between / total,
        "within": within,
        "between": between,
        "total": total,
        "calinski_harabasz": calinski_harabasz,
        **compute_spatial_scores(adjacency, labels),
    }


def compute_spatial_scores(adjacency: Adjacency | None, labels: np.ndarray) -> Scores:
    """Return the regions' component count, the share of internal edges, and the edge cut."""
    if adjacency is None:
        return {"pieces": None, "inner_links": None, "cut_links": None}
    is_internal = graphs.compute_internal_edge_mask(adjacency, labels)
    n_entries = len(is_internal)  # two for each edge
    n_internal = int(np.count_nonzero(is_internal))
    return {
        "pieces": int(graphs.label_region_components(adjacency, labels).max()) + 1,
        "inner_links": n_internal / n_entries if n_entries else None,
        "cut_links": (n_entries - n_internal) // 2,
    }


@dataclass(frozen=True)
class ColumnScore:
    """A column's scores, and the parameters of its numeric or categorical encoder."""

    name: str
    kind: str
    weight: float
    share: float  # of the total variance
    explained: float
    transform: str | None = None
    center: float | None = None
    divisor: float | None = None
    levels: list[str] | None = None
    frequencies: list[float] | None = None


def compute_column_scores(features: Features, labels: np.ndarray) -> list[ColumnScore]:
    totals = np.einsum("i,ij,ij->j", features.weights, features.matrix, features.matrix)
    between = _compute_between_inertia_by_feature(features, labels)
    scores = []
    for encoder, column_slice in zip(features.encoders, features.column_slices, strict=True):
        total = totals[column_slice].sum()
        share = float(total / features.total_inertia)
        explained = float(between[column_slice].sum() / (total or np.inf))
        score = ColumnScore(encoder.name, encoder.kind, encoder.weight, share, explained)
        if isinstance(encoder, NumericEncoder):
            score = replace(score, transform=encoder.transform.name)
            score = replace(score, center=encoder.center, divisor=encoder.divisor)
        else:
            frequencies = encoder.frequencies.tolist()
            score = replace(score, levels=list(encoder.levels), frequencies=frequencies)
        scores.append(score)
    return scores


def warn_if_outliers_dominate(features: Features) -> None:
    """Warn of each column in which `OUTLIER_SHARE` of the units have over half the variance."""
    n_outliers = max(1, round(OUTLIER_SHARE * len(features)))
    for column, column_slice in zip(features.columns, features.column_slices, strict=True):
        if column.levels or len(features) < 20:
            continue
        squares = features.weights * features.matrix[:, column_slice.start] ** 2
        share = np.partition(squares, -n_outliers)[-n_outliers:].sum() / (squares.sum() or np.inf)
        if share > 0.5:
            transform = f"{column.name}={'log' if column.values.min() > 0 else 'rank'}"
            warn(
                "outliers_dominate_variance",
                share=share,
                column=column.name,
                count=n_outliers,
                transform=transform,
            )


def select_best_k(scores_by_k: Mapping[int, Scores]) -> int:
    """Return the smallest k with zero inertia, or else the k with the best Calinski-Harabasz."""
    ks = sorted(scores_by_k)
    if exact_ks := [k for k in ks if scores_by_k[k]["within"] == 0]:
        return exact_ks[0]
    return max(ks, key=lambda k: scores_by_k[k]["calinski_harabasz"] or 0)


def warn_if_best_k_at_range_limit(scores_by_k: Mapping[int, Scores]) -> None:
    ks, best_k = sorted(scores_by_k), select_best_k(scores_by_k)
    if len(ks) > 1 and best_k in (ks[0], ks[-1]) and scores_by_k[best_k]["within"] != 0:
        warn("best_k_at_range_edge", best_k=best_k, min_k=ks[0], max_k=ks[-1])


class ZoneMatching(NamedTuple):
    zones: np.ndarray  # each region's matched zone, or NO_MATCH
    changed_mask: np.ndarray  # the units whose zone is not the match of their region
    adjusted_rand: float


def match_regions_to_zones(labels: np.ndarray, zone_labels: np.ndarray, k: int) -> ZoneMatching:
    """Return the one-to-one matching of `k` regions to zones with the fewest changed units."""
    n_zones = zone_labels.max() + 1
    contingency = sparse.csr_array((np.ones(len(labels)), (labels, zone_labels)), (k, n_zones))
    # A dummy zone of negligible weight for each region ensures that a full matching exists.
    biadjacency = sparse.hstack([contingency, sparse.eye_array(k) / (2 * k)], format="csr")
    biadjacency.indices, biadjacency.indptr = sparse.safely_cast_index_arrays(biadjacency, np.int32)
    zones = min_weight_full_bipartite_matching(biadjacency, maximize=True)[1]
    zones[zones >= n_zones] = NO_MATCH
    adjusted_rand = float(adjusted_rand_score(labels, zone_labels))
    return ZoneMatching(zones, zones[labels] != zone_labels, adjusted_rand)
