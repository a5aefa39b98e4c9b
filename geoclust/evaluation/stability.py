"""The stability of a partition's units and regions under refits on perturbed features."""

from dataclasses import dataclass, replace

import numpy as np

from geoclust import graphs
from geoclust.compute import kernel
from geoclust.evaluation.cliques import NO_CLUSTER, cluster_by_affinity
from geoclust.inputs.preprocessing.features import Features

NOISE_SCALE = 0.3  # the noise's standard deviation, relative to the within-region one
WEIGHT_SHAPE = 4  # of the gamma distribution of weight factors: a coefficient of variation of 0.5
CORE_THRESHOLD = 0.8  # the minimum mean co-assignment rate of a unit with its core
MIN_CORE_FRACTION = 0.02  # the minimum size of a core, relative to the mean region
SEEDS_PER_REGION = 15  # limits the number of candidate cores that CAST grows
MAX_REGIONS = 2_000  # the largest k for which stability is computed


def compute_pooled_within_region_std(features: Features, labels: np.ndarray) -> np.ndarray:
    """Return each feature's pooled standard deviation within the regions."""
    means = graphs.compute_weighted_group_means(features.matrix, features.weights, labels)
    squares = (features.matrix - means[labels]) ** 2
    return np.sqrt(np.average(squares, axis=0, weights=features.weights))


def perturb_features(
    features: Features, within_std: np.ndarray, seed: np.random.SeedSequence
) -> Features:
    """Return `features` with random weights, and uniform noise in proportion to `within_std`."""
    rng = np.random.default_rng(seed)
    weights = features.weights * rng.standard_gamma(WEIGHT_SHAPE, len(features))
    weights /= weights.mean()
    matrix = (rng.random(features.matrix.shape) - 0.5) * (12**0.5 * NOISE_SCALE * within_std)
    matrix += features.matrix
    matrix -= np.einsum("i,ij", weights, matrix) / len(weights)
    columns = []
    for column, column_slice, encoder in zip(
        features.columns, features.column_slices, features.encoders, strict=True
    ):
        if encoder.weight and not column.levels:  # rule trees split on the perturbed values too
            column = replace(column, values=matrix[:, column_slice.start].copy())
        columns.append(column)
    return replace(
        features,
        columns=columns,
        matrix=matrix,
        weights=weights,
        unperturbed_weights=features.weights,
    )


@kernel
def _count_coassignments(
    refit_labels: np.ndarray, members: np.ndarray, targets: np.ndarray, k: int
) -> np.ndarray:
    """Return each target's number of (member, refit) pairs in which both have the same label.

    Uses a histogram of the members' labels in each refit. O((members + targets) x refits).
    """
    counts, coassignments = np.zeros((refit_labels.shape[1], k), np.int32), np.zeros(len(targets))
    for member in members:
        for refit in range(refit_labels.shape[1]):
            counts[refit, refit_labels[member, refit]] += 1
    for index in range(len(targets)):
        total, labels = 0, refit_labels[targets[index]]
        for refit in range(len(labels)):
            total += counts[refit, labels[refit]]
        coassignments[index] = total
    return coassignments


class _CoassignmentSimilarity:
    """The fraction of the refits in which two units have the same label."""

    def __init__(self, refit_labels: np.ndarray) -> None:
        self.refit_labels = refit_labels  # units x refits
        self.k = int(refit_labels.max()) + 1

    def sum_similarities(self, members: np.ndarray, targets: np.ndarray) -> np.ndarray:
        n_refits = self.refit_labels.shape[1]
        return _count_coassignments(self.refit_labels, members, targets, self.k) / n_refits

    def filter_candidates(self, seed: int, items: np.ndarray, threshold: float) -> np.ndarray:
        # Two units that each have similarity t to a third have at least 2t - 1 to each other.
        return items[self.sum_similarities(np.array([seed]), items) >= 2 * threshold - 1 - 1e-9]


@dataclass(frozen=True)
class StabilityScores:
    confidence: np.ndarray  # by unit: the fraction of refits that put it in its region's match
    cores: np.ndarray  # by unit, from 1 and largest first; 0 outside every core
    region_stability: np.ndarray  # by region: the mean Jaccard index with its best match


def compute_stability_scores(labels: np.ndarray, refits: list[np.ndarray]) -> StabilityScores:
    """Return the agreement of `labels` with the labels of each of the `refits`."""
    k = labels.max() + 1
    agreement_counts = np.zeros(len(labels))
    jaccard_sums = np.zeros(k)
    for refit in refits:
        contingency = graphs.compute_contingency_matrix(labels, refit, k)
        unions = contingency.sum(axis=1, keepdims=True) + contingency.sum(axis=0) - contingency
        jaccard = contingency / unions
        agreement_counts += refit == jaccard.argmax(axis=1)[labels]
        jaccard_sums += jaccard.max(axis=1)
    cores = _label_stable_cores(refits, agreement_counts, k)
    return StabilityScores(agreement_counts / len(refits), cores, jaccard_sums / len(refits))


def _label_stable_cores(
    refits: list[np.ndarray], agreement_counts: np.ndarray, k: int
) -> np.ndarray:
    """Return each unit's core, or 0: CAST on co-assignment, seeded by descending agreement."""
    n_units = len(agreement_counts)
    similarity = _CoassignmentSimilarity(np.column_stack(refits))
    rows = np.arange(n_units)
    affinities = similarity.sum_similarities(rows, rows)
    min_size = max(2, round(MIN_CORE_FRACTION * n_units / k))
    seeds = np.lexsort((-affinities, -agreement_counts))
    labels = cluster_by_affinity(similarity, seeds, CORE_THRESHOLD, min_size, SEEDS_PER_REGION * k)
    is_in_core = (labels != NO_CLUSTER) & (np.bincount(labels + 1)[labels + 1] >= min_size)
    cores = np.zeros(n_units, int)
    if is_in_core.any():
        cores[is_in_core] = graphs.renumber_by_descending_size(labels[is_in_core]) + 1
    return cores
