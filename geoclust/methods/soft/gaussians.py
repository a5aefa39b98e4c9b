"""The mixture's Gaussians: their estimation, their densities, and the variance of discrete columns.

Estimates and densities are matrix products with the units' monomials, which is fast. Where
cancellation would lose a small variance far from the origin, they are computed about each center.

A Gaussian that covers one repeated value has no variance and an unbounded likelihood, so a
discrete column would decide the clusters alone. The mixture therefore treats a discrete value as
a uniform distribution over an interval around it. No random numbers are drawn: EM needs only the
variance of that distribution.
"""

import numpy as np

from geoclust.compute import kernel, make_batch_slices, parallel_map
from geoclust.inputs.columns import Column
from geoclust.inputs.preprocessing.encoding import CategoricalEncoder, NumericEncoder
from geoclust.inputs.preprocessing.features import Features
from geoclust.methods.ordering import OrderedUnits

UNITS_PER_TASK = 3_000  # for one thread
MONOMIALS_PER_TILE, MIN_TILE_SIZE = 100_000, 96  # the values in a tile, and its minimum unit count
MIN_SPARSE_FEATURES = 40  # from this feature count, most memberships are 0 and sparse code is used
MAX_SPARSE_DENSITY = 0.25  # the fraction of nonzero values below which zeros are skipped
MAX_CANCELLATION_RATIO = 1e12  # of squared center to variance; second moments keep 4 digits at it

UNIFORM_VARIANCE = 1 / 12  # of an interval of width 1
# A numeric column is discrete if it has few distinct values, or a mode that many units share.
MAX_DISTINCT_COUNT, MIN_MODE_SHARE = 10, 0.25
MIN_MODE_COUNT = 5  # units; a small table has few distinct values in any column


@kernel
def _compute_weighted_quadratic_monomials(
    points: np.ndarray, has_cross_terms: bool, weights: np.ndarray
) -> np.ndarray:
    """Return the monomials x units matrix of degree at most 2, scaled by the units' `weights`.

    The rows are 1, the features, and their squares or, if `has_cross_terms`, the upper triangle of
    their products. O(units x monomials).
    """
    n_units, n_features = points.shape
    monomials = np.empty(
        (
            1
            + n_features
            + (n_features * (n_features + 1) // 2 if has_cross_terms else n_features),
            n_units,
        )
    )
    features, row = np.empty((n_features, n_units)), 1 + n_features
    for unit in range(n_units):
        monomials[0, unit] = weights[unit]
        for feature in range(n_features):
            features[feature, unit] = points[unit, feature]
            monomials[1 + feature, unit] = weights[unit] * points[unit, feature]
    for feature in range(n_features):
        for other_feature in range(feature, n_features if has_cross_terms else feature + 1):
            for unit in range(n_units):
                monomials[row, unit] = monomials[1 + feature, unit] * features[other_feature, unit]
            row += 1
    return monomials


@kernel
def _evaluate_quadratics_at_sparse_points(
    points: np.ndarray, origin: np.ndarray, coefficients: np.ndarray, out: np.ndarray
) -> None:
    """Write to `out` each cluster's quadratic polynomial at `points` - `origin`, skipping zeros.

    `coefficients` is monomials x clusters, with cross terms. O(units x nonzeros^2 x clusters).
    """
    n_terms = points.shape[1] + 1  # term 0 is the constant
    terms, values = np.zeros(n_terms, np.int64), np.ones(n_terms)
    for unit in range(len(points)):
        n_nonzero = 1
        for feature in range(len(origin)):
            if points[unit, feature] != origin[feature]:
                terms[n_nonzero] = feature + 1
                values[n_nonzero] = points[unit, feature] - origin[feature]
                n_nonzero += 1
        totals = out[unit]
        totals[:] = 0.0
        for first in range(n_nonzero):
            row_offset = terms[first] * (2 * n_terms - terms[first] - 1) // 2
            for second in range(first, n_nonzero):
                factors, product = (
                    coefficients[row_offset + terms[second]],
                    values[first] * values[second],
                )
                for cluster in range(len(totals)):
                    totals[cluster] += product * factors[cluster]


def _find_feature_medians_if_sparse(matrix: np.ndarray) -> np.ndarray | None:
    """Return the features' sampled medians if most values equal them, and otherwise None.

    That holds for the indicators of categorical levels, which are then sparse about this origin.
    """
    sample = matrix[:: len(matrix) // 100 + 1]
    medians = np.sort(sample, axis=0)[len(sample) // 2]
    return medians if (sample != medians).mean() < MAX_SPARSE_DENSITY else None


class Gaussians:
    """The k components: `mixing_weights`, `centers`, and `variances` along the principal `axes`.

    Each unit is a distribution around its features, with variances `noise_variances`.
    """

    def __init__(
        self, k: int, covariance_type: str, reg_covar: float, noise_variances: np.ndarray
    ) -> None:
        self.k = k
        self.covariance_type = covariance_type
        self.has_cross_terms = covariance_type in ("full", "tied")
        self.reg_covar = reg_covar  # added to every variance
        self.noise_variances = noise_variances

    def _split_rows_into_tiles_per_task(self, matrix: np.ndarray) -> list[list[slice]]:
        """Return the tiles of each parallel task. The monomials of a tile fit in the CPU cache."""
        n_monomials = len(
            _compute_weighted_quadratic_monomials(matrix[:1], self.has_cross_terms, np.ones(1))
        )
        tile_size = max(MIN_TILE_SIZE, MONOMIALS_PER_TILE // n_monomials)
        tiles = make_batch_slices(len(matrix), tile_size)
        batches = make_batch_slices(len(tiles), 1 + UNITS_PER_TASK // tile_size)
        return [tiles[batch] for batch in batches]

    def _sum_weighted_monomials_by_cluster(
        self, units: OrderedUnits, memberships: np.ndarray
    ) -> np.ndarray:
        """Return the clusters x monomials sums over the units, weighted by membership."""
        matrix, weights = units.matrix, units.weights

        def sum_over_members(cluster: int) -> np.ndarray:
            rows = np.flatnonzero(memberships[:, cluster])
            sqrt_weights = np.sqrt(weights[rows] * memberships[rows, cluster])
            scaled = np.column_stack([sqrt_weights, matrix[rows] * sqrt_weights[:, None]])
            return (scaled.T @ scaled)[np.triu_indices(scaled.shape[1])]

        def sum_over_tiles(tiles: list[slice]) -> np.ndarray | int:
            return sum(
                _compute_weighted_quadratic_monomials(
                    matrix[tile], self.has_cross_terms, weights[tile]
                )
                @ memberships[tile]
                for tile in tiles
            )

        if self.has_cross_terms and matrix.shape[1] >= MIN_SPARSE_FEATURES:
            return np.array(parallel_map(sum_over_members, range(self.k)))
        return np.transpose(
            sum(parallel_map(sum_over_tiles, self._split_rows_into_tiles_per_task(matrix)))
        )

    def fit(self, units: OrderedUnits, memberships: np.ndarray) -> None:
        """Estimate the parameters from `memberships`: the M step."""
        sums = self._sum_weighted_monomials_by_cluster(units, memberships)
        n_features = units.matrix.shape[1]
        cluster_weights = sums[:, 0] + 10 * np.finfo(float).eps
        self.mixing_weights = cluster_weights / cluster_weights.sum()
        self.centers, second_moments = np.hsplit(
            sums[:, 1:] / cluster_weights[:, None], [n_features]
        )
        if self.has_cross_terms:
            covariances = np.empty((self.k, n_features, n_features))
            rows, columns = np.triu_indices(n_features)
            covariances[:, rows, columns] = covariances[:, columns, rows] = second_moments
            covariances -= self.centers[:, :, None] * self.centers[:, None]
            covariances += np.diag(self.noise_variances)
            if self.covariance_type == "tied":
                covariances[:] = np.tensordot(self.mixing_weights, covariances, 1)
            batches = np.array_split(covariances, 2)
            eigenpairs = parallel_map(
                np.linalg.eigh, batches, use_threads=covariances.size > 10_000
            )
            variances, axes = map(np.concatenate, zip(*eigenpairs, strict=True))
        else:
            variances = second_moments - self.centers**2 + self.noise_variances
            axes = np.eye(n_features)[None]
            if self.covariance_type == "spherical":
                variances[:] = variances.mean(axis=1, keepdims=True)
        self.variances = variances.clip(0) + self.reg_covar
        self.axes = axes
        magnitudes = (self.centers**2).sum(axis=1) + self.variances.max(axis=1)
        max_magnitudes = MAX_CANCELLATION_RATIO * self.variances.min(axis=1)
        self.is_ill_conditioned = bool((magnitudes > max_magnitudes).any())
        if self.is_ill_conditioned:
            self._refit_variances_and_axes_by_qr(units, memberships, cluster_weights)

    def _refit_variances_and_axes_by_qr(
        self, units: OrderedUnits, memberships: np.ndarray, cluster_weights: np.ndarray
    ) -> None:
        """Recompute `variances` and `axes` by QR factorization of the deviations from the centers.

        This is slower than using second moments, but has no cancellation error.
        """
        noise_factor = np.diag(np.sqrt(self.noise_variances))

        def compute_covariance_factor(cluster: int) -> np.ndarray:
            rows = np.flatnonzero(memberships[:, cluster])
            weights = units.weights[rows] * memberships[rows, cluster] / cluster_weights[cluster]
            deviations = (units.matrix[rows] - self.centers[cluster]) * np.sqrt(weights)[:, None]
            return np.asarray(np.linalg.qr(np.vstack([deviations, noise_factor]), "r"))

        factors = np.array(parallel_map(compute_covariance_factor, range(self.k)))
        if self.covariance_type == "tied":
            pooled = np.vstack(factors * np.sqrt(self.mixing_weights)[:, None, None])
            factors[:] = np.linalg.qr(pooled, mode="r")
        if self.has_cross_terms:
            _, singular_values, axes = np.linalg.svd(factors)
            variances = singular_values**2
            self.axes = axes.transpose(0, 2, 1)
        else:
            variances = (factors**2).sum(axis=1)
            if self.covariance_type == "spherical":
                variances[:] = variances.mean(axis=1, keepdims=True)
        self.variances = variances + self.reg_covar

    def _compute_noise_adjusted_log_weights(self) -> np.ndarray:
        """Return each cluster's log mixing weight, minus the log density lost to a unit's noise.

        That expected loss is trace(precision x noise covariance) / 2, the same for every unit.
        """
        noise_along_axes = self.noise_variances @ self.axes**2
        return np.log(self.mixing_weights) - (noise_along_axes / self.variances).sum(axis=1) / 2

    def _compute_stable_weighted_log_densities(self, matrix: np.ndarray) -> np.ndarray:
        """Return the values of `fill_weighted_log_densities`, computed stably about each center."""
        whitening = self.axes / np.sqrt(self.variances)[:, None]
        log_normalizers = np.log(2 * np.pi * self.variances).sum(axis=1) / 2
        peak_log_densities = self._compute_noise_adjusted_log_weights() - log_normalizers

        def compute_cluster_log_densities(cluster: int) -> np.ndarray:
            whitened = (matrix - self.centers[cluster]) @ whitening[cluster]
            return peak_log_densities[cluster] - np.einsum("ij,ij->i", whitened, whitened) / 2

        return np.column_stack(parallel_map(compute_cluster_log_densities, range(self.k)))

    def _compute_log_density_coefficients(self, origin: np.ndarray) -> np.ndarray:
        """Return the monomials x clusters coefficients of the log densities about `origin`."""
        n_features = len(origin)
        centers = self.centers - origin
        precisions = self.axes / self.variances[:, None] @ self.axes.transpose(0, 2, 1)
        linear = np.einsum("kfg,kg->kf", precisions, centers)
        at_origin = (np.log(2 * np.pi * self.variances) + linear * centers).sum(axis=1)
        if self.has_cross_terms:
            rows, columns = np.triu_indices(n_features)
        else:
            rows, columns = np.diag_indices(n_features)
        quadratic = precisions[:, rows, columns] * np.where(rows == columns, -0.5, -1)
        constant = self._compute_noise_adjusted_log_weights() - at_origin / 2
        coefficients = np.column_stack([constant, linear, quadratic])
        return np.ascontiguousarray(coefficients.T)

    def fill_weighted_log_densities(self, matrix: np.ndarray, out: np.ndarray) -> None:
        """Write log(mixing weight x density) to `out`, which is units x clusters."""
        if self.is_ill_conditioned:
            out[:] = self._compute_stable_weighted_log_densities(matrix)
            return
        origin = None
        if self.has_cross_terms and matrix.shape[1] >= MIN_SPARSE_FEATURES:
            origin = _find_feature_medians_if_sparse(matrix)
        coefficients = self._compute_log_density_coefficients(
            np.zeros(matrix.shape[1]) if origin is None else origin
        )

        def fill_tiles(tiles: list[slice]) -> None:
            for tile in tiles:
                points = matrix[tile]
                if origin is None:
                    monomials = _compute_weighted_quadratic_monomials(
                        points, self.has_cross_terms, np.ones(len(points))
                    )
                    np.matmul(monomials.T, coefficients, out=out[tile])
                else:
                    _evaluate_quadratics_at_sparse_points(points, origin, coefficients, out[tile])

        parallel_map(fill_tiles, self._split_rows_into_tiles_per_task(matrix))


def compute_dequantization_variances(features: Features) -> np.ndarray:
    """Return the dequantization variance of each feature, which is 0 for a continuous column."""
    variances = np.zeros(features.matrix.shape[1])
    for column, encoder, feature_slice in zip(
        features.columns, features.encoders, features.column_slices, strict=True
    ):
        if isinstance(encoder, CategoricalEncoder):
            variances[feature_slice] = _compute_indicator_noise_variances(encoder)
        else:
            variances[feature_slice] = _compute_noise_variance_if_discrete(column, encoder)
    return variances


def _compute_indicator_noise_variances(encoder: CategoricalEncoder) -> np.ndarray:
    """Return each indicator's variance: twice a 0/1 column's, as two levels differ in two."""
    frequencies = np.where(encoder.frequencies > 0, encoder.frequencies, 1)
    return 2 * UNIFORM_VARIANCE * encoder.weight / frequencies


def _compute_noise_variance_if_discrete(column: Column, encoder: NumericEncoder) -> float:
    """Return the variance of a uniform interval if `column` is discrete, and otherwise 0.

    The interval is the median step between distinct values, or wider for a frequent mode.
    The wider interval spreads the mode at the density of a uniform distribution with the column's
    variance. It applies to a column such as a share that is 0 in many units and varies in the rest.
    """
    counts = np.unique(column.values, return_counts=True)[1]
    mode_share = counts.max() / counts.sum()
    is_discrete = len(counts) <= MAX_DISTINCT_COUNT or mode_share >= MIN_MODE_SHARE
    if not is_discrete or counts.max() < MIN_MODE_COUNT or not encoder.weight:
        return 0.0
    encode_rows = encoder.make_batch_encoder(column)
    values = np.sort(encode_rows(slice(None))[:, 0])  # makes the sums independent of row order
    step = np.median(np.diff(np.unique(values)))
    return float(max(UNIFORM_VARIANCE * step**2, mode_share**2 * values.var()))
