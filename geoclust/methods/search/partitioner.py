"""Scheduling of the local searches. Budgets count work and not time, so results reproduce."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from geoclust import progress
from geoclust.compute import parallel_map
from geoclust.methods.search.graph import SearchGraph
from geoclust.methods.search.local_search import LocalSearch
from geoclust.methods.search.objective import Problem, Solution

INITIAL_NODES_PER_REGION, MIN_INITIAL_NODES = 30, 300  # the graph size for the initial partition
N_PERTURBATIONS = 24  # of the initial partition, per search
N_ROUNDS = 8  # of improvement on the finest graph
EXTRA_ROUNDS_FACTOR = 5  # times N_ROUNDS, added while no search is feasible
SERIAL_NODES = 40  # graphs up to this size run on one thread
SMALL_NODES = 1_000  # graphs up to this size get twice as many searches
LARGE_NODES = 50_000  # larger graphs may stop after half of the rounds...
MIN_IMPROVEMENT = 0.002  # ...once two rounds lower the cost by less than this fraction
MIN_COARSE_NODES, COARSE_NODES_PER_REGION = 15_000, 500  # the size that a large graph is reduced to
ROUND_BUDGET = 1_200_000  # node visits per round of annealing and recombination, over all searches
FULL_BUDGET_NODES = 60  # below this size, the budget falls with the square of the node count
REPAIR_BUDGET_FRACTION = 0.1  # of that budget, for infeasible solutions with features
REPAIR_BOOST = 20.0  # scales temperature and penalty, for bounds that need irregular shapes
DOMINANT_MOVE_PENALTY = 30.0  # in cost scales; the other terms then only break ties
MOVE_PENALTY_GROWTH, MOVE_PENALTY_STEPS = 1.4, 8  # the geometric search that meets `max_moved`

# Takes a search, its solution, another search's solution and the round index.
Improver = Callable[[LocalSearch, Solution, Solution, int], Solution]


def partition_graph(
    graph: SearchGraph, problem: Problem, effort: float, seed: int, initial: Solution | None = None
) -> Solution:
    """Return the best partition found. A large graph with features is coarsened first."""
    n_coarse = round(max(MIN_COARSE_NODES, COARSE_NODES_PER_REGION * problem.k) * max(effort, 1))
    if initial or not problem.has_features or problem.n_nodes < 3 * n_coarse:
        return _run_multistart(graph, problem, effort, seed, initial)
    search = _create_searches(problem, seed, 1)[0]
    steps, coarse = search.coarsen_graph(graph, n_coarse)
    coarse_problem = replace(problem, n_nodes=len(coarse.weights), fixed_groups=None)
    coarse_solution = _run_multistart(coarse, coarse_problem, effort, seed)
    search.inertia = coarse_solution.inertia
    best = search.uncoarsen_refine_and_repair_solution(graph, steps, coarse_solution.labels)
    return _run_multistart(graph, problem, effort, seed, best) if best.violation else best


def _run_multistart(
    graph: SearchGraph, problem: Problem, effort: float, seed: int, initial: Solution | None = None
) -> Solution:
    """Run several searches, each from its own initial partition."""
    n_searches = 2 * max(1, round(math.sqrt(effort)))
    effort_per_search = 2 * effort / n_searches
    n_searches *= 2 if problem.n_nodes <= SMALL_NODES else 1
    searches = _create_searches(problem, seed, n_searches)
    n_rounds, budget = round(N_ROUNDS * effort_per_search), _compute_node_visit_budget(problem)

    def initialize_solution(search: LocalSearch) -> Solution:
        n_nodes = max(INITIAL_NODES_PER_REGION * problem.k, MIN_INITIAL_NODES)
        steps, coarse = search.coarsen_graph(graph, n_nodes)
        best = min(
            search.build_multilevel_solution(coarse), search.build_multilevel_solution(coarse)
        )
        for _ in range(round(N_PERTURBATIONS * effort_per_search)):
            best = min(best, search.perturb_by_split_and_merge(coarse, best))
        return (
            search.uncoarsen_refine_and_repair_solution(graph, steps, best.labels)
            if steps
            else best
        )

    def improve_best(search: LocalSearch, best: Solution, peer: Solution, step: int) -> Solution:
        if best.violation and (step >= n_rounds or problem.n_nodes <= SMALL_NODES):
            if step % 2:
                best = min(best, search.build_multilevel_solution(graph))
            if problem.has_features:
                repair_budget = round(REPAIR_BUDGET_FRACTION * budget)
                best = _recombine_and_anneal(search, graph, best, repair_budget)
        if not problem.has_features:
            best = _recombine_and_anneal(search, graph, best, budget)
        if step % 2:
            return min(best, search.refine_on_partition_overlay(graph, best, peer))
        return min(best, search.perturb_by_split_and_merge(graph, best))

    with progress.track_step("Searching for regions", 1 + n_rounds) as advance:
        is_parallel = problem.n_nodes > SERIAL_NODES
        solutions = parallel_map(initialize_solution, searches, use_threads=is_parallel)
        solutions[0] = min(solutions[0], initial or solutions[0])
        advance()
        return _run_improvement_rounds(searches, solutions, improve_best, n_rounds, advance)


def improve_partition(
    graph: SearchGraph, problem: Problem, labels: np.ndarray, effort: float, seed: int
) -> Solution:
    """Improve the connected regions in `labels`. They keep their numbers, as move costs require."""
    initial = problem.evaluate_solution(graph, labels.astype(np.int32))
    has_free_nodes = (graph.move_counts == 0).any()
    if not (initial.violation or initial.excess_moves or problem.max_moved or has_free_nodes):
        return initial
    n_rounds = max(1, round(N_ROUNDS * effort))
    if problem.n_nodes > LARGE_NODES:
        n_rounds = math.ceil(n_rounds / 2)
    searches, budget = _create_searches(problem, seed, 2), _compute_node_visit_budget(problem) // 2
    scale = (
        searches[0].estimate_node_move_cost(graph, problem.total_inertia) + problem.edge_cut_weight
    )
    move_penalties = dict.fromkeys(searches, scale / 2)

    def minimize_cost(search: LocalSearch, best: Solution, peer: Solution, step: int) -> Solution:
        if best.violation:
            best = _recombine_and_anneal(search, graph, best, budget)
        return min(
            best, search.refine_on_partition_overlay(graph, best, peer if step % 3 == 2 else best)
        )

    def minimize_moves(search: LocalSearch, best: Solution, peer: Solution, step: int) -> Solution:
        search.extra_move_penalty = DOMINANT_MOVE_PENALTY * scale
        best = _recombine_and_anneal(search, graph, min(best, peer) if step % 2 else best, budget)
        combined = search.refine_on_partition_overlay(graph, best, peer)
        return min(best, combined, search.anneal_nodes_without_initial_label(graph, best))

    def limit_moves(search: LocalSearch, best: Solution, peer: Solution, step: int) -> Solution:
        """Lower the move penalty, then raise it until `max_moved` holds."""
        if best.violation or best.excess_moves or not problem.max_moved:
            return minimize_moves(search, best, peer, step)
        search.extra_move_penalty = move_penalties[search] / MOVE_PENALTY_GROWTH**2
        trial = search.refine_on_partition_overlay(
            graph, search.recombine_region_pairs(graph, best, budget), peer
        )
        for _ in range(MOVE_PENALTY_STEPS):
            if not trial.excess_moves:
                break
            search.extra_move_penalty *= MOVE_PENALTY_GROWTH
            trial = search.refine_on_partition_overlay(graph, trial, best)
        best, move_penalties[search] = min(best, trial), search.extra_move_penalty
        return min(best, search.anneal_solution(graph, best, budget))

    improver = minimize_cost if problem.max_moved == math.inf else limit_moves
    with progress.track_step("Repairing the regions", n_rounds) as advance:
        return _run_improvement_rounds(searches, [initial] * 2, improver, n_rounds, advance)


def maximize_region_count(
    graph: SearchGraph, problem: Problem, effort: float, seed: int
) -> Solution:
    """Solve max-p: from `problem.k` regions, merge the smallest until the lower bounds hold."""

    def merge_until_feasible(search: LocalSearch) -> tuple[int, Solution]:
        best = search.build_multilevel_solution(graph)
        while best.violation and (merged := search.merge_undersized_regions(graph, best)):
            best = merged
        for _ in range(N_ROUNDS // 2):
            best = min(best, search.refine_on_partition_overlay(graph, best, best))
        advance()
        return search.problem.k, best

    searches = _create_searches(problem, seed, 2 * math.ceil(effort))
    with progress.track_step("Finding the most regions", len(searches)) as advance:
        results = parallel_map(merge_until_feasible, searches)
    k, best = min(results, key=lambda result: (result[1].violation, -result[0], result[1]))
    if problem.n_nodes > SMALL_NODES and problem.has_features:
        return best
    while k < problem.k and problem.n_nodes <= SMALL_NODES:  # a full search for k + 1 is cheap
        trial = partition_graph(graph, replace(problem, k=k + 1), effort, seed)
        if trial.violation:
            break
        k, best = k + 1, trial
    return partition_graph(graph, replace(problem, k=k), effort, seed, best)


def _create_searches(problem: Problem, seed: int, count: int) -> list[LocalSearch]:
    return [LocalSearch(problem, child) for child in np.random.SeedSequence(seed).spawn(count)]


def _run_improvement_rounds(
    searches: list[LocalSearch], solutions: list[Solution], improver: Improver, n_rounds: int,
    advance: progress.ProgressCallback,
) -> Solution:  # fmt: skip
    """Run the searches in parallel rounds. Each gets every other's solution in rotation."""

    def run_search(index: int, step: int, solutions: list[Solution]) -> Solution:
        offset = 1 + step // 2 % (len(searches) - 1)
        peer = solutions[(index + offset) % len(searches)]
        return improver(searches[index], solutions[index], peer, step)

    n_nodes, min_rounds, costs = searches[0].problem.n_nodes, n_rounds, []
    if n_nodes > LARGE_NODES:
        min_rounds = min(n_rounds, max(n_rounds, N_ROUNDS) // 2)
    for step in range((1 + EXTRA_ROUNDS_FACTOR) * n_rounds):
        best = min(solutions)
        costs.append(best.cost)
        has_converged = step >= 2 and costs[-3] - costs[-1] < MIN_IMPROVEMENT * costs[-1]
        if step >= (min_rounds if has_converged else n_rounds) and not best.violation:
            break
        task = partial(run_search, step=step, solutions=solutions)
        solutions = parallel_map(task, range(len(searches)), use_threads=n_nodes > SERIAL_NODES)
        advance()
    return min(solutions)


def _compute_node_visit_budget(problem: Problem) -> int:
    """Return the node visits for one run of annealing or recombination."""
    n_searches = 4 if problem.n_nodes <= SMALL_NODES else 2
    round_budget = ROUND_BUDGET * min(1.0, problem.n_nodes / FULL_BUDGET_NODES) ** 2
    return round(round_budget / (2 * n_searches))


def _recombine_and_anneal(
    search: LocalSearch, graph: SearchGraph, best: Solution, budget: int
) -> Solution:
    """Improve `best` by recombination, then by node moves. The newer solution wins a tie."""
    recombined = search.recombine_region_pairs(graph, best, budget)
    best = min(search.anneal_solution(graph, recombined, budget), recombined, best)
    if best.violation:
        best = min(best, search.anneal_solution(graph, best, budget, REPAIR_BOOST))
    return best
