"""Districts against METIS and GerryChain: edge cut, time and thread count."""

import json
import random
import signal
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial

import gerrychain
import networkx as nx
import numpy as np
import pandas as pd
import pymetis
from gerrychain.proposals import recom
from gerrychain.updaters import Tally, cut_edges

import geoclust
from benchmarks.timing import N_CORES, build_table, call_with_timer
from geoclust import graphs
from tests import data

BALANCE = 0.005
METIS_SEEDS = 200
CHAIN_STEPS = 1_000
CHAIN_SECONDS = 10  # a timeout: with few balanced splits, a chain can take many minutes
INFEASIBLE_TEXT = "none"


def compute_feasible_edge_cut(labels, graph, sizes, k, balance):
    """Return the edge cut, or infinity unless `labels` are `k` connected regions in `balance`."""
    region_sizes = np.bincount(labels, sizes, k)
    is_balanced = np.abs(region_sizes / region_sizes.mean() - 1).max() <= balance + 1e-12
    if not is_balanced or graphs.label_region_components(graph, labels).max() + 1 != k:
        return np.inf
    return compute_edge_cut(labels, graph)


def compute_edge_cut(labels, graph):
    return int((~graphs.compute_internal_edge_mask(graph, labels)).sum()) // 2


def partition_with_geoclust(graph, sizes, k, balance, n_jobs=None):
    model = geoclust.Districts(k, balance=balance, n_jobs=n_jobs)
    return model.fit_predict(pd.DataFrame(index=range(len(sizes))), graph=graph, size=sizes)


def partition_with_metis(graph, sizes, k, balance, seed):
    """Return the labels from METIS, which has no lower bound and so may violate `balance`."""
    options = pymetis.Options(contig=1, ufactor=round(1000 * balance), seed=seed)
    adjacency = pymetis.CSRAdjacency(graph.indptr, graph.indices)
    partition = pymetis.part_graph(
        k, adjacency, vweights=sizes.tolist(), recursive=False, options=options
    )
    return np.array(partition.vertex_part)


def find_best_metis_cut(*case):
    return min(
        compute_feasible_edge_cut(partition_with_metis(*case, seed), *case)
        for seed in range(METIS_SEEDS)
    )


def raise_timeout(*_):
    raise TimeoutError


def find_best_gerrychain_cut(graph, sizes, k, balance):
    """Return the lowest edge cut of a ReCom chain from a random start, and its step count."""
    network = nx.from_scipy_sparse_array(graph)
    nx.set_node_attributes(network, dict(enumerate(sizes.tolist())), "people")
    updaters = {"population": Tally("people", alias="population"), "cut_edges": cut_edges}
    rng, edge_cuts = random.Random(0), []
    signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(CHAIN_SECONDS)
    with suppress(RuntimeError, TimeoutError), warnings.catch_warnings(action="ignore"):
        start = gerrychain.Partition.from_random_assignment(
            gerrychain.Graph.from_networkx(network), k, balance, "people", updaters, rng=rng
        )
        proposal = partial(recom, pop_col="people", pop_target=sizes.sum() / k, epsilon=balance)
        chain = gerrychain.MarkovChain(
            proposal, [], gerrychain.accept.always_accept, start, CHAIN_STEPS, rng=rng
        )
        for partition in chain:
            edge_cuts.append(len(partition["cut_edges"]))
    signal.alarm(0)
    return min(edge_cuts, default=np.inf), len(edge_cuts)


def measure_published_instances():
    """Return the tables of edge cuts and of total times."""
    edge_cuts, times = {}, Counter()
    instances = json.loads(data.get_dataset_path("districts.json").read_text())
    for name, instance in instances.items():
        sizes = np.array(instance["population"])
        graph = graphs.from_edges(len(sizes), *np.transpose(instance["links"]))
        case = graph, sizes, instance["k"], BALANCE
        labels, parallel_seconds = call_with_timer(partition_with_geoclust, *case)
        metis_cut, metis_seconds = call_with_timer(find_best_metis_cut, *case)
        (chain_cut, n_steps), chain_seconds = call_with_timer(find_best_gerrychain_cut, *case)
        edge_cuts[name] = {
            "best known": f"{instance['best_cut']}{'' if instance['proven'] else ' (open)'}",
            "districts": compute_feasible_edge_cut(labels, *case),
            "METIS": metis_cut,
            "GerryChain": chain_cut,
            "its steps": f"{n_steps:,}",
        }
        _, serial_seconds = call_with_timer(partial(partition_with_geoclust, n_jobs=1), *case)
        times["districts, 1 thread"] += serial_seconds
        times[f"districts, {N_CORES} threads"] += parallel_seconds
        times["METIS, 1 thread"] += metis_seconds
        times["GerryChain, 1 thread"] += chain_seconds
    cut_table = build_table(edge_cuts, "instance").map(
        lambda cut: INFEASIBLE_TEXT if cut == np.inf else str(cut)
    )
    return cut_table, build_table({"seconds for all": dict(times)}, "")


def measure_england(k=100, balance=0.02):
    """Return the table for the largest component: METIS with `contig` needs a connected graph."""
    rook = geoclust.neighbors(data.read_dataset("england"), "rook")
    graph = graphs.to_symmetric_adjacency(rook.sparse)
    graph = graphs.extract_subgraph(graph, graphs.label_components(graph) == 0)
    case = graph, np.ones(graph.shape[0], int), k, balance
    rows = {}
    for name, n_threads, partition_graph in (
        ("districts", N_CORES, partition_with_geoclust),
        ("districts, 1 thread", 1, partial(partition_with_geoclust, n_jobs=1)),
        *(
            (f"METIS, seed {seed}", 1, partial(partition_with_metis, seed=seed))
            for seed in range(3)
        ),
    ):
        labels, seconds = call_with_timer(partition_graph, *case)
        counts = np.bincount(labels)
        rows[name] = {
            "links cut": compute_edge_cut(labels, graph),
            "pieces": int(graphs.label_region_components(graph, labels).max()) + 1,
            "largest departure": f"{np.abs(counts / counts.mean() - 1).max():.1%}",
            "seconds": seconds,
            "threads": n_threads,
        }
    return build_table(rows, "method")


def run():
    cuts, times = measure_published_instances()
    yield "Published instances", cuts
    yield "Time for the published instances", times
    yield "england in 100 districts", measure_england()
