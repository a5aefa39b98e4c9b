"""The search's objective: the full evaluation against NumPy, and each delta against that."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy import sparse

from geoclust.methods.connectivity import allocate_bfs_workspace
from geoclust.methods.search import annealing, recombination
from geoclust.methods.search.graph import (
    NO_LABELS,
    UNASSIGNED,
    SearchGraph,
    compute_group_means_and_totals,
    contract_graph,
)
from geoclust.methods.search.objective import (
    INSERT,
    REMOVE,
    SIZES,
    Objective,
    compute_edge_cut_cost,
    compute_merge_cost_and_penalty_deltas,
    compute_node_insert_or_remove_deltas,
    compute_split_costs_and_penalty,
    compute_terms_and_region_sizes,
    fill_node_split_statistics,
)

K, N_NODES, N_SEEDS = 4, 24, 30
# has_features, edge_cut_weight, move_penalty, penalty_weight
TERM_WEIGHTS = {
    "inertia": (True, 0.0, 0.0, 0.0),
    "edge_cut": (False, 0.7, 0.0, 0.0),
    "moves": (False, 0.0, 1.3, 0.0),
    "bound_penalty": (False, 0.0, 0.0, 0.4),
    "sum": (True, 0.7, 1.3, 0.4),
}


class Case(NamedTuple):
    graph: SearchGraph
    edge_weights: np.ndarray  # dense
    labels: np.ndarray
    total_inertia: float
    objective: Objective

    def evaluate_labels(self, labels, graph=None):
        """Return the cost and the bound penalty, from the full evaluation."""
        graph = graph or self.graph
        terms, _ = compute_terms_and_region_sizes(
            graph, labels, K, self.total_inertia, self.objective
        )
        return np.array(
            [terms.compute_cost_without_bound_penalty(self.objective), terms.bound_penalty]
        )

    def evaluate_change(self, labels):
        """Return the change in cost and in bound penalty from `self.labels` to `labels`."""
        return self.evaluate_labels(labels) - self.evaluate_labels(self.labels)


def build_case(seed, term):
    """Return a random weighted graph with K connected regions, some outside their size bounds."""
    rng = np.random.default_rng(seed)
    weights, means = rng.uniform(0.1, 3, N_NODES), rng.normal(size=(N_NODES, rng.integers(1, 10)))
    means -= np.average(means, axis=0, weights=weights)
    sizes = rng.uniform(0, 2, (N_NODES, 3))
    is_edge = (rng.random((N_NODES, N_NODES)) < 0.15) | np.eye(N_NODES, k=1, dtype=bool)
    upper = np.triu(is_edge * rng.integers(1, 5, is_edge.shape, np.int32), 1)
    adjacency = sparse.csr_array(upper + upper.T)
    edges = adjacency.indptr, adjacency.indices, adjacency.data
    initial_labels = rng.integers(UNASSIGNED, K, N_NODES, np.int32)
    move_counts = rng.integers(1, 4, N_NODES, np.int32) * (initial_labels != UNASSIGNED)
    graph = SearchGraph(means, weights, sizes, *edges, initial_labels, move_counts, NO_LABELS)
    labels = np.sort(np.r_[0:K, 0:K, rng.integers(K, size=N_NODES - 2 * K)]).astype(np.int32)
    size_bounds = np.array([[5, np.inf, 1.0], [0, 7, 0.5], [5.5, 6.5, 2.0]])
    objective = Objective(*TERM_WEIGHTS[term], size_bounds)
    return Case(graph, upper + upper.T, labels, weights @ (means**2).sum(axis=1), objective)


@pytest.fixture(params=TERM_WEIGHTS)
def cases(request):
    return [build_case(seed, request.param) for seed in range(N_SEEDS)]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


def test_full_evaluation_equals_numpy(cases):
    for case in cases:
        graph, labels, objective = case.graph, case.labels, case.objective
        membership = np.eye(K)[labels].T
        centers = membership * graph.weights @ graph.means / (membership @ graph.weights)[:, None]
        inertia = graph.weights @ ((graph.means - centers[labels]) ** 2).sum(axis=1)
        edge_cut = case.edge_weights[labels[:, None] < labels].sum()
        n_moved = graph.move_counts[labels != graph.initial_labels].sum()
        sizes = membership @ graph.sizes
        lower_bounds, upper_bounds, scales = objective.size_bounds.T
        violations = np.abs(sizes - sizes.clip(lower_bounds, upper_bounds)) / scales
        penalty = (violations + violations**2).sum()

        terms, actual_sizes = compute_terms_and_region_sizes(
            graph, labels, K, case.total_inertia, objective
        )
        assert_close(terms, [inertia * objective.has_features, edge_cut, n_moved, penalty])
        assert_close(
            terms.compute_cost_without_bound_penalty(objective),
            np.dot(objective[:3], [inertia, *terms[1:3]]),
        )
        assert_close(actual_sizes, sizes)


def test_move_delta_equals_difference_of_full_evaluations(cases):
    for case in cases:
        graph, objective = case.graph, case.objective
        regions = compute_group_means_and_totals(graph, case.labels, K)
        for node, source in enumerate(case.labels.tolist()):
            edge_weight_to = np.bincount(case.labels, case.edge_weights[node]).astype(int)
            for target in set(range(K)) - {source}:
                delta = penalty = 0.0
                for sign, region in ((INSERT, target), (REMOVE, source)):
                    delta, penalty_change, _ = compute_node_insert_or_remove_deltas(
                        delta, sign, node, region, edge_weight_to[region], graph, regions, objective
                    )
                    penalty += penalty_change
                labels = case.labels.copy()
                labels[node] = target
                cost = delta - objective.penalty_weight * penalty
                assert_close([cost, penalty], case.evaluate_change(labels))


def test_merge_delta_equals_difference_of_full_evaluations(cases):
    for case in cases:
        objective = case.objective._replace(move_penalty=0.0)  # not part of the merge delta
        regions = compute_group_means_and_totals(case.graph, case.labels, K)
        for first, second in np.argwhere(~np.eye(K, dtype=bool)).tolist():
            delta, penalty = compute_merge_cost_and_penalty_deltas(
                regions, first, second, objective
            )
            edge_cut = case.edge_weights[case.labels == first][:, case.labels == second].sum()
            cost = delta - objective.penalty_weight * penalty
            cost -= compute_edge_cut_cost(edge_cut, objective)
            labels = np.where(case.labels == second, np.int32(first), case.labels)
            expected = case._replace(objective=objective).evaluate_change(labels)
            assert_close([cost, penalty], expected)


def test_split_costs_differ_from_full_evaluations_by_a_constant(cases):
    rng, first, second = np.random.default_rng(0), 2, 1
    for case in cases:
        graph, nodes = case.graph, np.flatnonzero(np.isin(case.labels, (first, second)))
        statistics = np.zeros((len(nodes), SIZES + graph.sizes.shape[1] + graph.means.shape[1]))
        for row, node in enumerate(nodes):
            fill_node_split_statistics(statistics, row, graph, node, first, second)
        offsets = []
        for _ in range(5):
            in_part = rng.permutation(len(nodes)) < rng.integers(1, len(nodes))
            sums = np.array([statistics.sum(axis=0), statistics[in_part].sum(axis=0)])
            edge_cut = case.edge_weights[nodes[in_part]][:, nodes[~in_part]].sum()
            *costs, penalty = compute_split_costs_and_penalty(sums, 1, edge_cut, case.objective)
            for cost, in_first in zip(costs, (in_part, ~in_part), strict=True):
                labels = case.labels.copy()
                labels[nodes] = np.where(in_first, first, second)
                offsets.append(case.evaluate_labels(labels) - (cost, penalty))
        assert_close(np.ptp(offsets, axis=0), 0)


def test_sweep_reports_its_change_in_cost(cases):
    for seed, case in enumerate(cases):
        state = annealing._create_sweep_state(case.graph, case.labels.copy(), K)
        rng_state, workspace = np.array([seed], np.uint64), allocate_bfs_workspace(N_NODES)
        _, n_moves, change = annealing._run_metropolis_sweep(
            case.graph, state, case.objective, 5.0, rng_state, workspace
        )
        assert n_moves > 0
        assert_close(change, case.evaluate_change(state.labels)[0])


def test_recombination_reports_its_change_in_cost(cases):
    n_changed = 0
    for seed, case in enumerate(cases):
        subgraph, tree = recombination._allocate_subgraph_and_spanning_tree(case.graph)
        counts = recombination._fill_region_pair_subgraph(
            case.graph, case.labels, 0, 1, 2.0, subgraph
        )
        nodes, rng_state = subgraph.nodes[: counts[0]], np.array([seed], np.uint64)
        in_first, labels = case.labels[nodes] == 0, case.labels.copy()
        change = recombination._run_metropolis_split_proposals(
            subgraph, counts, in_first, case.objective, 5.0, rng_state, tree
        )
        labels[nodes] = np.where(in_first, 0, 1)
        n_changed += not np.array_equal(labels, case.labels)
        assert_close(change, case.evaluate_change(labels)[0])
    assert n_changed > N_SEEDS // 2


@pytest.mark.parametrize("term", ["inertia", "edge_cut", "bound_penalty"])
def test_contraction_preserves_term(term):
    for seed in range(N_SEEDS):
        case = build_case(seed, term)
        keys = 2 * case.labels + np.random.default_rng(seed).integers(2, size=N_NODES)
        _, first_nodes, group_ids = np.unique(keys, return_index=True, return_inverse=True)
        coarse = contract_graph(case.graph, group_ids.astype(np.int32), len(first_nodes))
        actual = case.evaluate_labels(case.labels[first_nodes], coarse)
        assert_close(actual, case.evaluate_labels(case.labels))
