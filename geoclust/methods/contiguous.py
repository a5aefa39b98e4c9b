"""Turning any labeling into k connected regions.

Each region keeps one component as its seed, and the seeds grow over the other components. The
search then refines the result, with a penalty for each unit that has left its initial region.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from geoclust import graphs
from geoclust.errors import UnreachableKError
from geoclust.graphs import Adjacency
from geoclust.inputs.preprocessing.features import Features
from geoclust.methods.base import Fit
from geoclust.methods.blocks import build_together_group_blocks
from geoclust.methods.bounds import Bounds, check_k_covers_components, round_size_for_display
from geoclust.methods.feasibility import assert_bounds_and_constraints_hold
from geoclust.methods.ordering import OrderedUnits, order_units_canonically
from geoclust.methods.search.graph import (
    UNASSIGNED,
    attach_initial_labels_and_move_counts,
    build_search_graph,
)
from geoclust.methods.search.initialization import repair_contiguity_and_flag_intact_regions
from geoclust.methods.search.objective import Problem
from geoclust.methods.search.partitioner import improve_partition
from geoclust.methods.search.request import compute_default_compactness

MOVE_PENALTY = 0.5  # per moved unit, in multiples of the mean inertia per unit
EXTRA_COMPACTNESS = 0.075  # added to the default compactness, as the initial labels are noisy


def enforce_contiguity(fit: Fit, features: Features, adjacency: Adjacency, seed: int) -> Fit:
    """Return `fit` with every region connected and no `together` group split, numbered by size."""
    is_connected = graphs.label_region_components(adjacency, fit.labels).max() + 1 == fit.k
    if is_connected and features.constraints.is_fixed_and_together_satisfied(fit.labels):
        moved_mask = np.zeros(len(features), bool) if fit.moved_mask is None else fit.moved_mask
        return replace(fit, moved_mask=moved_mask, is_overlapping=False)
    # The methods whose regions can be disconnected support one lower bound only.
    lower_bound = fit.bounds[0] if fit.bounds else Bounds.from_min_size(features, None)
    bounds = lower_bound
    if not bounds.is_lower_bound_active:
        bounds = replace(bounds, min_size=0.0)
    bounds = bounds.relax_automatic_bound_for_components(graphs.label_components(adjacency), fit.k)
    connected_labels = _connect_regions(features, adjacency, fit.labels, bounds, seed)
    region_sizes = bounds.compute_region_sizes(connected_labels)
    resolved_options = dict(fit.resolved_options)
    if lower_bound.is_automatic:
        lower_bound = replace(bounds, min_size=min(bounds.min_size, float(region_sizes.min())))
        resolved_options["min_size"] = lower_bound.effective_min_size
    elif bounds.compute_total_violation(region_sizes):
        raise UnreachableKError(
            "contiguity_violates_min_size", size=round_size_for_display(region_sizes.min())
        )
    labels = graphs.renumber_by_descending_size(connected_labels)
    assert_bounds_and_constraints_hold(labels, features, fit.bounds)
    clusters = np.empty(fit.k, int)  # the cluster of the fit that each region comes from
    clusters[labels] = connected_labels
    moved_mask = connected_labels != fit.labels
    return replace(
        fit,
        labels=labels,
        resolved_options=resolved_options,
        bounds=(lower_bound,) if lower_bound else (),
        moved_mask=moved_mask,
        tree=fit.tree and fit.tree.recount_node_sizes(connected_labels, int(moved_mask.sum())),
        memberships=None if fit.memberships is None else fit.memberships[:, clusters],
        is_overlapping=False,
        centers=None if fit.centers is None else fit.centers.iloc[clusters],
    )


def _connect_regions(
    features: Features, adjacency: Adjacency, labels: np.ndarray, bounds: Bounds, seed: int
) -> np.ndarray:
    """Return connected regions close to `labels`, under the same region numbers."""
    units = order_units_canonically(features, adjacency)
    initial_labels, original_labels = pd.factorize(
        labels[units.rows]
    )  # independent of the row order
    k = len(original_labels)
    check_k_covers_components(graphs.label_components(units.adjacency), k)
    node_ids = build_together_group_blocks(
        units, replace(features.constraints, start=labels), k
    ).block_ids
    graph = build_search_graph(units, [], node_ids, has_features=units.matrix.shape[1] > 0)
    graph = attach_initial_labels_and_move_counts(graph, node_ids, initial_labels, use_margin=True)
    fixed_labels = np.full(len(graph.weights), UNASSIGNED)
    node_labels, is_connected = repair_contiguity_and_flag_intact_regions(graph, fixed_labels, k)
    labels = node_labels[node_ids]
    # Regions that were connected are excluded from the search, unless the lower bound needs them.
    for mask in (~is_connected[labels], np.ones(len(units), bool)):
        if mask.any():
            labels[mask] = _refine_labels_with_move_penalty(
                units.select_and_recenter_units(mask),
                node_ids[mask],
                labels[mask],
                initial_labels[mask],
                bounds,
                seed,
            )
        if not bounds.is_violated_by(units.restore_row_order(labels)):
            break
    return original_labels[units.restore_row_order(labels)]


def _refine_labels_with_move_penalty(
    units: OrderedUnits,
    node_ids: np.ndarray,
    labels: np.ndarray,
    initial_labels: np.ndarray,
    bounds: Bounds,
    seed: int,
) -> np.ndarray:
    """Return the connected `labels` improved, with a penalty for leaving `initial_labels`."""
    regions = pd.Index(np.unique(labels))
    _, first_units, node_ids = np.unique(node_ids, return_index=True, return_inverse=True)
    k, variance = len(regions), units.total_inertia / len(units)
    problem = Problem(
        k=k,
        n_nodes=len(first_units),
        has_features=units.matrix.shape[1] > 0,
        total_inertia=units.total_inertia,
        edge_cut_weight=(compute_default_compactness(len(units), k) + EXTRA_COMPACTNESS) * variance,
        bounds=(replace(bounds, sizes=bounds.sizes[units.rows]),) if bounds else (),
        move_penalty=MOVE_PENALTY * variance,
    )
    sizes = [bounds.sizes] if bounds else []
    graph = build_search_graph(units, sizes, node_ids, has_features=problem.has_features)
    graph = attach_initial_labels_and_move_counts(
        graph, node_ids, regions.get_indexer(initial_labels), use_margin=True
    )
    best = improve_partition(graph, problem, regions.get_indexer(labels[first_units]), 1, seed)
    return regions.to_numpy()[best.labels[node_ids]]
