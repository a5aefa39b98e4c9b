"""Feasibility checks on size bounds and constraints.

An "Impossible" error is proved before the search. A "Not found" error reports the best infeasible
partition. Messages name units and never regions, whose numbers differ between interfaces.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
import pandas as pd

from geoclust import graphs
from geoclust.errors import GeoclustError, UnreachableKError
from geoclust.graphs import Adjacency
from geoclust.inputs.preprocessing.constraints import NO_REGION, Constraints
from geoclust.inputs.preprocessing.features import Features
from geoclust.messages import Diagnostic, build_diagnostic
from geoclust.methods.blocks import Blocks
from geoclust.methods.bounds import Bounds, check_k_covers_components, round_size_for_display


def check_constraints_feasible(
    features: Features, adjacency: Adjacency, component_labels: np.ndarray, k: int | None
) -> None:
    """Raise an error if the constraints conflict with `k`, the graph or each other."""
    constraints, unit_names = features.constraints, features.unit_names
    if constraints.max_moved is not None and constraints.start is None:
        raise GeoclustError("max_moved_requires_start")
    if k is None:
        if constraints.has_fixed_numbering:
            raise GeoclustError("k_max_with_region_numbers")
        return
    check_k_covers_components(component_labels, k)
    for option, labels in (("start", constraints.start), ("fixed", constraints.fixed)):
        if labels is not None and (labels >= k).any():
            raise UnreachableKError(
                "region_number_exceeds_k", option=option, units=unit_names[labels >= k], k=k
            )
    if constraints.fixed is not None:
        _check_fixed_connectivity_and_k_range(
            constraints.fixed, unit_names, adjacency, component_labels, k
        )
    _check_pairwise_constraint_conflicts(constraints)


def _check_pairwise_constraint_conflicts(constraints: Constraints) -> None:
    """Raise an error if two of `fixed`, `together` and `start` conflict."""
    fixed, together, start = constraints.fixed, constraints.together, constraints.start
    if fixed is not None and together is not None:
        label_counts = _count_distinct_fixed_labels_per_group(together, fixed)
        if (label_counts > 1).any():
            raise GeoclustError("fixed_splits_group", group=label_counts.idxmax())
    if start is None:
        return
    has_start = start != NO_REGION
    if fixed is not None:
        must_move = has_start & (fixed != NO_REGION) & (fixed != start)
        cause = build_diagnostic("moves_forced_by_option", option="fixed")
        _check_forced_move_count(constraints, must_move.sum(), cause)
    if together is not None:  # a group moves the fewest units by joining its majority region
        contingency = pd.crosstab(together[has_start], start[has_start]).to_numpy()
        cause = build_diagnostic("moves_forced_by_option", option="together")
        n_forced = contingency.sum() - contingency.max(1, initial=0).sum()
        _check_forced_move_count(constraints, n_forced, cause)


def _count_distinct_fixed_labels_per_group(
    groups: pd.Categorical | np.ndarray, fixed: np.ndarray
) -> pd.Series:
    is_fixed = fixed != NO_REGION
    return pd.Series(fixed[is_fixed]).groupby(groups[is_fixed], observed=True).nunique()


def _check_fixed_connectivity_and_k_range(
    fixed: np.ndarray,
    unit_names: pd.Index,
    adjacency: Adjacency,
    component_labels: np.ndarray,
    k: int,
) -> None:
    """Raise an error if free units cannot connect a region's fixed units, or `k` is ruled out."""
    is_fixed = fixed != NO_REGION
    fixed_counts = np.bincount(fixed[is_fixed])
    for region in np.flatnonzero(fixed_counts > 1):
        in_region = fixed == region
        reachable_labels = graphs.label_region_components(adjacency, in_region | ~is_fixed)
        if np.ptp(reachable_labels[in_region]):
            spans_components = np.ptp(component_labels[in_region])
            raise GeoclustError(
                "fixed_spans_components" if spans_components else "fixed_units_separated",
                units=unit_names[in_region],
            )
    n_fixed_regions = int((fixed_counts > 0).sum())
    min_k = (
        n_fixed_regions + component_labels.max() + 1 - len(np.unique(component_labels[is_fixed]))
    )
    max_k = n_fixed_regions + np.count_nonzero(~is_fixed)
    if not min_k <= k <= max_k:
        raise UnreachableKError(
            "k_violates_fixed", region_count=n_fixed_regions, min_k=min_k, max_k=max_k, k=k
        )


def check_one_fixed_label_per_block(
    features: Features, block_ids: np.ndarray, blocks: Blocks
) -> None:
    """Raise an error if a connecting path joined units with different fixed labels.

    `block_ids` are those of `blocks`, in row order.
    """
    fixed = features.constraints.fixed
    if fixed is None or not blocks.joined_groups:
        return
    if (_count_distinct_fixed_labels_per_group(block_ids, fixed) > 1).any():
        raise UnreachableKError("fixed_not_met", hint=blocks.joined_groups_hint)


def _check_forced_move_count(constraints: Constraints, n_forced: int, cause: Diagnostic) -> None:
    if (limit := constraints.max_moved_count) is not None and n_forced > limit:
        raise UnreachableKError(
            "forced_moves_exceed_max_moved", cause=cause, move_count=n_forced, limit=limit
        )


def check_constraints_fit_upper_bound(features: Features, bounds: Bounds) -> None:
    """Raise an error if `together`, `fixed` or `max_moved` forces a region above `max_size`."""
    constraints, sizes = features.constraints, pd.Series(bounds.sizes)
    if bounds.max_size == math.inf:
        return
    size_range = bounds.describe_range()
    if constraints.together is not None:
        totals = sizes.groupby(constraints.together, observed=True).sum()
        if totals.max() > bounds.upper_bound:
            raise UnreachableKError(
                "group_exceeds_max_size",
                group=totals.idxmax(),
                size=round_size_for_display(totals.max()),
                bounds=size_range,
                hint=bounds.unit_count_hint,
            )
    if constraints.fixed is not None:
        totals = sizes.groupby(constraints.fixed).sum().drop(NO_REGION, errors="ignore")
        if totals.max() > bounds.upper_bound:
            raise UnreachableKError(
                "fixed_exceeds_max_size",
                units=features.unit_names[constraints.fixed == totals.idxmax()],
                size=round_size_for_display(totals.max()),
                bounds=size_range,
                hint=bounds.unit_count_hint,
            )
    if constraints.start is not None:  # a region keeps the most units by keeping its smallest
        sorted_sizes = sizes[constraints.start != NO_REGION].sort_values()
        cumulative_sizes = sorted_sizes.groupby(constraints.start[sorted_sizes.index]).cumsum()
        cause = build_diagnostic("moves_forced_by_size", bounds=size_range)
        _check_forced_move_count(constraints, (cumulative_sizes > bounds.upper_bound).sum(), cause)


def check_bounds_and_max_moved(
    labels: np.ndarray, bounds: Sequence[Bounds], constraints: Constraints, hint: Diagnostic | None
) -> None:
    """Raise a "Not found" error if `labels` violate `bounds` or move too many units."""
    if violated_bounds := [bound for bound in bounds if bound.is_violated_by(labels)]:
        raise UnreachableKError(
            "bounds_not_met",
            k=labels.max() + 1,
            requirements=_describe_bounds_and_constraints(violated_bounds, constraints),
            nearest=_join_clauses(
                _describe_size_range(bound.compute_region_sizes(labels))
                for bound in violated_bounds
            ),
            relaxation=_join_clauses(
                _suggest_relaxation(bound, labels) for bound in violated_bounds
            ),
            hint=hint,
        )
    moved_mask, limit = constraints.compute_moved_mask(labels), constraints.max_moved_count
    if moved_mask is not None and limit is not None and moved_mask.sum() > limit:
        raise UnreachableKError(
            "max_moved_not_met", limit=limit, move_count=moved_mask.sum(), hint=hint
        )


def _describe_bounds_and_constraints(
    bounds: Sequence[Bounds], constraints: Constraints
) -> Diagnostic:
    clause = _join_clauses(bound.describe_range() for bound in bounds)
    options = [name for name in constraints.active_options if name in ("fixed", "together")]
    if len(options) > 1:
        return build_diagnostic("satisfying_both_constraints", clause=clause)
    if options:
        return build_diagnostic("satisfying_constraint", clause=clause, option=options[0])
    return clause


def _describe_size_range(sizes: np.ndarray) -> Diagnostic:
    return build_diagnostic(
        "size_between",
        low=round_size_for_display(min(sizes)),
        high=round_size_for_display(max(sizes)),
    )


def _suggest_relaxation(bounds: Bounds, labels: np.ndarray) -> Diagnostic:
    """Return the option values under which `labels` would meet `bounds`."""
    sizes, balance = bounds.compute_region_sizes(labels), bounds.balance
    if (
        balance is not None
        and balance < (imbalance := bounds.compute_max_relative_deviation(sizes)) < 1
    ):
        clause = build_diagnostic("relaxed_balance", balance=imbalance, percent=100 * imbalance)
        return bounds.append_size_name(clause)
    clauses = []
    if sizes.min() < bounds.lower_bound:
        clauses.append(
            build_diagnostic("relaxed_min_size", size=round_size_for_display(sizes.min()))
        )
    if sizes.max() > bounds.upper_bound:
        clauses.append(
            build_diagnostic("relaxed_max_size", size=round_size_for_display(sizes.max()))
        )
    clause = _join_clauses(map(bounds.append_size_name, clauses))
    if balance is not None and imbalance >= 1:
        return build_diagnostic("instead_of_balance", clause=clause)
    return clause


def _join_clauses(clauses: Iterable[Diagnostic]) -> Diagnostic:
    return reduce(lambda a, b: build_diagnostic("both_clauses", first=a, second=b), clauses)


def assert_bounds_and_constraints_hold(
    labels: np.ndarray, features: Features, bounds: Sequence[Bounds]
) -> None:
    """Raise RuntimeError if the final `labels` violate an explicit bound or a constraint."""
    explicit_bounds = [bound for bound in bounds if not bound.is_automatic]
    if any(bound.is_violated_by(labels) for bound in explicit_bounds):
        raise RuntimeError("The final labels violate min_size, max_size or balance.")
    if not features.constraints.is_fixed_and_together_satisfied(labels):
        raise RuntimeError("The final labels violate the fixed or together constraint.")
