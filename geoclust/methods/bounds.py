"""Bounds on region size: feasibility checks before the search, and violations after it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from geoclust.errors import GeoclustError, UnreachableKError, warn
from geoclust.inputs.columns import expand_column_pattern_keys
from geoclust.inputs.preprocessing.features import DEFAULT_SIZE_NAME, UNIT_COUNT_NAME, Features
from geoclust.messages import Diagnostic, build_diagnostic
from geoclust.units.islands import build_component_sizes_diagnostic

# The relative tolerance of a bound, so that ten sizes of 0.1 reach 1 in any summation order.
TOLERANCE = 1e-9

PerSizeValue: TypeAlias = float | Mapping[str, float] | None  # a scalar applies to every size


def round_size_for_display(size: float) -> float:
    """Round `size` for display, to 6 significant digits or to an integer if it has more."""
    rounded = float(f"{size:.0f}" if size >= 1e5 else f"{size:.6g}")
    return int(rounded) if rounded.is_integer() else rounded


def format_region_size(size: float) -> str:
    return f"{round_size_for_display(size):,}"


def check_k_covers_components(component_labels: np.ndarray, k: int) -> None:
    """Raise an error if `k` is less than the number of connected components."""
    if k <= component_labels.max():
        raise UnreachableKError(
            "k_below_component_count",
            k=k,
            components=build_component_sizes_diagnostic(component_labels),
            min_k=component_labels.max() + 1,
        )


@dataclass(frozen=True)
class Bounds:
    """The lower and upper bound on the sum of `sizes` over a region.

    `min_size` and `max_size` are the requested values. Compare sums only with `lower_bound` and
    `upper_bound`, which include TOLERANCE.
    """

    sizes: np.ndarray
    unit_names: pd.Index
    min_size: float
    max_size: float
    is_automatic: bool = False  # `min_size` is relaxed instead of causing an error
    size_name: str = DEFAULT_SIZE_NAME
    balance: float | None = None
    target_size: float | None = None  # the mean region size, if `balance` is set

    @classmethod
    def from_min_size(cls, features: Features, min_size: PerSizeValue) -> "Bounds":
        """Return the bounds for a method that supports a lower bound on one size only."""
        requested = build_size_bounds(features, 1, min_size)
        if len(requested) > 1:
            raise GeoclustError(
                "min_size_for_multiple_sizes", sizes=[bounds.size_name for bounds in requested]
            )
        if requested:
            return requested[0]
        name, sizes = next(iter(features.sizes.items()))
        return cls(sizes, features.unit_names, 0.0, math.inf, size_name=name)

    @classmethod
    def from_automatic_min_size(cls, features: Features, k: int) -> Self:
        """Return a lower bound of a fifth of the mean region, in both the first size and weight.

        Each unit contributes the lesser of the two, so that one sum enforces both bounds.
        """
        name, sizes = next(iter(features.sizes.items()))
        min_size = float(sizes.sum()) / (5 * k)
        if np.ptp(weights := features.user_weights):
            sizes = np.minimum(sizes, weights * sizes.mean())
        if features.size is None:  # the sizes are unit counts
            min_size //= 1
        return cls(
            sizes, features.unit_names, min_size, math.inf, is_automatic=True, size_name=name
        )

    def iter_relaxed_automatic_bounds(self) -> Iterator[Self]:
        """Yield these bounds and, if automatic, halve `min_size` until it is inactive."""
        bounds = self
        while self.is_automatic and bounds.is_lower_bound_active:
            yield bounds
            min_size = bounds.min_size / 2 if bounds.min_size > self.sizes.mean() / 100 else 0.0
            if (self.sizes == 1).all():
                min_size //= 1
            bounds = replace(bounds, min_size=min_size)
        yield bounds

    def relax_automatic_bound_for_components(self, component_labels: np.ndarray, k: int) -> Self:
        """Return the first relaxation of an automatic bound that the total sizes allow for `k`.

        A component below the bound is exempted by padding the sizes of its units. Bounds that are
        not automatic are returned unchanged.
        """
        if not self.is_automatic:
            return self
        component_sizes = np.bincount(component_labels, self.sizes)
        unit_counts = np.bincount(component_labels)
        for bounds in self.iter_relaxed_automatic_bounds():
            padding = (bounds.min_size - component_sizes).clip(0) / unit_counts
            padded_bounds = replace(bounds, sizes=self.sizes + padding[component_labels])
            if bounds.is_lower_bound_active and padded_bounds._has_capacity_for_k_regions(
                component_labels, k
            ):
                if padding.any():
                    warn("components_below_min_size")
                return padded_bounds
        return replace(self, min_size=0.0)

    def _has_capacity_for_k_regions(self, component_labels: np.ndarray, k: int) -> bool:
        try:
            return self.compute_feasible_k_range(component_labels)[1] >= k
        except GeoclustError:
            return False

    @property
    def is_lower_bound_active(self) -> bool:
        """Whether a non-empty region can violate the lower bound."""
        return self.min_size > self.sizes.min()

    @property
    def effective_min_size(self) -> float:
        """The larger of `min_size` and the smallest unit size, as an int if it is integral."""
        min_size = max(self.min_size, float(self.sizes.min()))
        return int(min_size) if min_size % 1 == 0 else min_size

    @property
    def lower_bound(self) -> float:
        return self.min_size * (1 - TOLERANCE)

    @property
    def upper_bound(self) -> float:
        return self.max_size * (1 + TOLERANCE)

    def __bool__(self) -> bool:
        return self.min_size > 0 or self.max_size < math.inf

    def describe_range(self) -> Diagnostic:
        """Return the clause that states the bounds, such as "at least 200 in area"."""
        min_size, max_size = (
            round_size_for_display(self.min_size),
            round_size_for_display(self.max_size),
        )
        if self.max_size == math.inf:
            return self.append_size_name(build_diagnostic("size_at_least", low=min_size))
        if self.min_size == 0:
            return self.append_size_name(build_diagnostic("size_at_most", high=max_size))
        return self.append_size_name(build_diagnostic("size_between", low=min_size, high=max_size))

    def append_size_name(self, clause: Diagnostic) -> Diagnostic:
        """Return `clause`, followed by the name of the size if that is a column."""
        if self.size_name in (UNIT_COUNT_NAME, DEFAULT_SIZE_NAME):
            return clause
        return build_diagnostic("in_size_column", clause=clause, column=self.size_name)

    @property
    def unit_count_hint(self) -> Diagnostic | None:
        """The hint for a bound on unit counts, which the user may have meant for a column."""
        is_unit_count = self.size_name == UNIT_COUNT_NAME and (self.sizes == 1).all()
        return build_diagnostic("sizes_are_unit_counts") if is_unit_count else None

    def compute_region_sizes(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, self.sizes)

    def is_violated_by(self, labels: np.ndarray) -> bool:
        return bool(self.compute_total_violation(self.compute_region_sizes(labels)))

    @staticmethod
    def compute_max_relative_deviation(region_sizes: np.ndarray) -> float:
        """Return the smallest `balance` that `region_sizes` satisfy, rounded up to 0.001."""
        max_deviation = np.abs(region_sizes / region_sizes.mean() - 1).max()
        return math.ceil(max_deviation * 1000 - TOLERANCE) / 1000

    def narrow_to_balance_tolerance(self, k: int, balance: float) -> Self:
        """Return the bounds narrowed to within the fraction `balance` of the mean region size."""
        mean_size = float(self.sizes.sum()) / k
        min_size = max(self.min_size, mean_size * (1 - balance))
        max_size = min(self.max_size, mean_size * (1 + balance))
        return replace(
            self, min_size=min_size, max_size=max_size, balance=balance, target_size=mean_size
        )

    def round_inward_if_integer_sizes(self) -> Self:
        """Return the bounds rounded inward to integers, if all `sizes` are integers."""
        if (self.sizes % 1).any():
            return self
        return replace(
            self,
            min_size=float(np.ceil(self.lower_bound)),
            max_size=float(np.floor(self.upper_bound)),
        )

    def compute_total_violation(self, region_sizes: np.ndarray) -> float:
        """Return the total distance of `region_sizes` from the bounds: 0 if all are feasible."""
        is_violated = (region_sizes < self.lower_bound) | (region_sizes > self.upper_bound)
        distances = np.abs(region_sizes - region_sizes.clip(self.min_size, self.max_size))
        return float((distances * is_violated).sum())

    def compute_feasible_k_range(self, component_labels: np.ndarray) -> tuple[int, int]:
        """Return the minimum and maximum k that the total sizes of the components allow.

        Raises an error if the bounds are empty, or infeasible for a unit or one of several
        components.
        """
        sizes = self.sizes
        if self.lower_bound > self.upper_bound:
            raise GeoclustError(
                "size_range_empty", bounds=self.describe_range(), hint=self.unit_count_hint
            )
        if sizes.max() > self.upper_bound:
            raise UnreachableKError(
                "unit_exceeds_max_size",
                id_name=self.unit_names.name or "index",
                unit=self.unit_names[sizes.argmax()],
                size=round_size_for_display(sizes.max()),
                bounds=self.describe_range(),
            )
        component_sizes = np.bincount(component_labels, sizes)
        min_k = np.ceil(component_sizes / self.upper_bound).clip(1)
        max_k = unit_counts = np.bincount(component_labels)
        if self.min_size:  # a unit's size above the lower bound cannot count for another region
            capped_sizes = np.bincount(component_labels, sizes.clip(max=self.min_size))
            max_k = np.minimum(np.floor(capped_sizes / self.lower_bound), unit_counts)
        if len(component_sizes) > 1 and (min_k > max_k).any():
            component = np.argmax(min_k > max_k)
            raise UnreachableKError(
                "component_violates_bounds",
                id_name=self.unit_names.name or "index",
                unit=self.unit_names[np.argmax(component_labels == component)],
                unit_count=unit_counts[component],
                size=round_size_for_display(component_sizes[component]),
                bounds=self.describe_range(),
                hint=self.unit_count_hint,
            )
        return int(min_k.sum()), int(max_k.sum())

    def check_k_feasible(self, component_labels: np.ndarray, k: int) -> None:
        """Raise an error if the component count or the total sizes rule out `k` regions."""
        check_k_covers_components(component_labels, k)
        if not self:
            return
        min_k, max_k = self.compute_feasible_k_range(component_labels)
        if not min_k <= k <= max_k:
            allowed = build_diagnostic(
                "allowed_k_range" if min_k <= max_k else "allowed_k_none", min_k=min_k, max_k=max_k
            )
            raise UnreachableKError(
                "k_violates_bounds",
                total=round_size_for_display(self.sizes.sum()),
                k=k,
                bounds=self.describe_range(),
                allowed=allowed,
                hint=self.unit_count_hint,
            )


def build_size_bounds(
    features: Features,
    k: int | None,
    min_size: PerSizeValue | Literal["auto"] = None,
    max_size: PerSizeValue = None,
    balance: PerSizeValue = None,
) -> tuple[Bounds, ...]:
    """Return one `Bounds` for each size that the validated options constrain.

    `k` is None for k="max". `min_size="auto"` is ignored here, as each method resolves it.
    """
    explicit_min_size = None if min_size == "auto" else min_size
    min_sizes = _expand_option_by_size(features, "min_size", explicit_min_size)
    max_sizes = _expand_option_by_size(features, "max_size", max_size)
    balances = _expand_option_by_size(features, "balance", balance)
    if k is None and (balances or not any(min_sizes.values())):
        raise GeoclustError("k_max_requires_min_size")
    all_bounds = []
    for name, sizes in features.sizes.items():
        lower_bound = min_sizes.get(name, 0.0)
        upper_bound = max_sizes.get(name, math.inf)
        bounds = Bounds(sizes, features.unit_names, lower_bound, upper_bound, size_name=name)
        if k and name in balances:
            bounds = bounds.narrow_to_balance_tolerance(k, balances[name])
        all_bounds.append(bounds)
    return tuple(filter(None, all_bounds))


def _expand_option_by_size(
    features: Features, option: str, value: PerSizeValue
) -> dict[str, float]:
    """Return the `value` of `option` by size name. A named size overrides the "*" entry."""
    if not isinstance(value, Mapping):
        return {} if value is None else dict.fromkeys(features.sizes, value)
    wildcard_first = dict(sorted(value.items(), key=lambda entry: entry[0] != "*"))
    try:
        return expand_column_pattern_keys(wildcard_first, features.sizes)
    except GeoclustError as error:
        raise GeoclustError(
            "bound_for_unknown_size", option=option, names=list(value), sizes=list(features.sizes)
        ) from error
