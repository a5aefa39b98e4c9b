"""Fit times against the fastest peer library, on one thread and on all cores."""

import warnings
from functools import partial

import geopandas as gpd
import pandas as pd
import skfuzzy
from minisom import MiniSom
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import AgglomerativeClustering
from sklearn.mixture import GaussianMixture
from sklearn.tree import DecisionTreeRegressor

import geoclust
from benchmarks import geoda, inputs
from benchmarks.timing import (
    N_CORES,
    build_table,
    limit_to_one_thread,
    measure_interleaved,
    measure_seconds,
    run_in_subprocess,
)
from geoclust.options.methods import METHODS
from tests import data

N_REFITS = 50


def make_fit_call(model, values, **fit_arguments):
    return partial(model.fit, values, **fit_arguments)


def measure_fit(model, values, **fit_arguments):
    """Return the seconds of `model.fit` on one thread and on all cores."""
    return measure_serial_and_parallel(make_fit_call(model, values, **fit_arguments))


def measure_serial_and_parallel(call):
    """Return the seconds of `call` on one thread and on all cores."""
    return [measure_seconds(limit_to_one_thread(call)), measure_seconds(call)]


def build_comparison_row(our_times, peer, peer_times):
    """Return a table row. A single-threaded peer has one time, which is used for both ratios."""
    return {
        "peer": peer,
        "ours, 1 thread": our_times[0],
        "peer, 1 thread": peer_times[0],
        "ratio, 1": peer_times[0] / our_times[0],
        f"ours, {N_CORES} threads": our_times[1],
        f"peer, {N_CORES} threads": peer_times[1] if len(peer_times) > 1 else "-",
        f"ratio, {N_CORES}": min(peer_times) / our_times[1],
    }


def measure_geoda_method(name, values, graph, k, options, *bounds):
    """Return the seconds of pygeoda's function `name` on one thread and on all cores."""
    return [
        run_in_subprocess(
            geoda.run_geoda_method,
            name,
            values,
            graph,
            k,
            options | {"cpu_threads": n_threads},
            *bounds,
        )[0]
        for n_threads in (1, N_CORES)
    ]


def compare_tree_fits():
    for n_units, n_rounds in ((100_000, 7), (1_000_000, 1)):
        for name, signal in (("structured", 1.5), ("pure noise", 0)):
            values, graph, _ = inputs.generate_lattice(n_units, signal)
            peer_fit = make_fit_call(DecisionTreeRegressor(max_leaf_nodes=20), values, y=values)
            our_fit = make_fit_call(geoclust.CDivclusT(20), values, graph=graph)
            *our_times, peer_seconds = measure_interleaved(
                [limit_to_one_thread(our_fit), our_fit, peer_fit], n_rounds
            )
            yield (
                f"cdivclust, {n_units:,}, {name}",
                build_comparison_row(our_times, "scikit-learn tree", [peer_seconds]),
            )


def compare_contiguity_builders():
    cells = gpd.read_file(inputs.ensure_polygon_file(100_000))
    for name, frame in (("england", data.read_dataset("england")), ("100,000 polygons", cells)):
        our_times = measure_serial_and_parallel(partial(geoclust.neighbors, frame))
        total_seconds, builder_seconds = run_in_subprocess(geoda.measure_queen_weights, frame)
        yield (
            f"queen, {name}",
            build_comparison_row(our_times, "pygeoda, from the frame", [total_seconds]),
        )
        yield (
            f"queen, {name}, again",
            build_comparison_row(our_times, "pygeoda, builder alone", [builder_seconds]),
        )


def compare_with_ward():
    england = inputs.load_reference_map("england", islands="drop")
    for name, (values, graph) in (
        ("100,000", inputs.generate_lattice(100_000)[:2]),
        ("england", (england.values, england.graph)),
    ):
        ward_seconds = measure_seconds(
            make_fit_call(AgglomerativeClustering(20, connectivity=graph), values)
        )
        for method in ("hierarchical", "kmeans", "ruletree"):
            our_times = measure_fit(build_estimator(method, 20), values, graph=graph)
            yield (
                f"{method}, {name}",
                build_comparison_row(our_times, "scikit-learn Ward", [ward_seconds]),
            )


def compare_with_geoda():
    frame, _, values, graph = inputs.load_reference_map("us_counties")
    our_times = measure_fit(geoclust.RegionalKMeans(10), values, graph=graph)
    peer_times = measure_geoda_method("redcap", values, graph, 10, {"method": geoda.REDCAP})
    yield "kmeans, us_counties", build_comparison_row(our_times, "pygeoda REDCAP", peer_times)

    model = geoclust.RegionalKMeans("max", min_size=5e6)
    our_times = measure_fit(model, values, graph=graph, size=frame["PO90"])
    peer_times = measure_geoda_method("maxp_greedy", values, graph, None, {}, frame["PO90"], 5e6)
    yield "max-p, us_counties", build_comparison_row(our_times, "pygeoda greedy", peer_times)

    values, graph, _ = inputs.generate_lattice(10_000)
    matrix = squareform(pdist(values / values.std(axis=0)))
    for linkage in ("single", "complete", "average", "ward"):
        model = geoclust.SpatialAgglomerative(20, linkage=linkage)
        peer_times = [
            run_in_subprocess(
                geoda.run_geoda_method, "schc", values, graph, 20, {"linkage_method": linkage}
            )[0]
        ]
        our_times = measure_fit(model, values, graph=graph)
        yield (
            f"{linkage} linkage, 10,000",
            build_comparison_row(our_times, "pygeoda SCHC", peer_times),
        )
    our_times = measure_fit(model, values, graph=graph, dissimilarity=matrix)
    yield (
        "ward linkage, 10,000, from a matrix",
        build_comparison_row(our_times, "pygeoda SCHC", peer_times),
    )

    peer_times = measure_geoda_method("skater", values, graph, 20, {})
    our_times = measure_fit(geoclust.Skater(20), values, graph=graph)
    yield "skater, 10,000", build_comparison_row(our_times, "pygeoda SKATER", peer_times)
    our_times = measure_fit(geoclust.Skater(20), values, graph=graph, dissimilarity=matrix)
    yield (
        "skater, 10,000, from a matrix",
        build_comparison_row(our_times, "pygeoda SKATER", peer_times),
    )


def compare_soft_methods():
    values, graph, xy = inputs.generate_lattice(100_000)
    fixed_iterations = {"n_init": 1, "max_iter": 30, "tol": 0}
    model = geoclust.SpatialFuzzyCMeans(10, fuzziness=1.5, **fixed_iterations)
    our_times = measure_fit(model, values, graph=graph)
    # scikit-fuzzy runs one iteration fewer than its `maxiter`.
    peer_times = measure_serial_and_parallel(
        lambda: skfuzzy.cmeans(values.T, 10, 1.5, 0, 31, seed=0)
    )
    yield (
        "fuzzy, 100,000, 30 iterations",
        build_comparison_row(our_times, "scikit-fuzzy", peer_times),
    )

    our_times = measure_fit(
        geoclust.SpatialGaussianMixture(10, **fixed_iterations), values, graph=graph
    )
    peer = GaussianMixture(10, init_params="k-means++", random_state=0, **fixed_iterations)
    with warnings.catch_warnings(action="ignore"):
        peer_times = measure_fit(peer, values)
    yield (
        "mixture, 100,000, 30 iterations",
        build_comparison_row(our_times, "scikit-learn mixture", peer_times),
    )

    our_times = measure_fit(geoclust.GeoSOM(10, grid="6x6", max_iter=1), values, coordinates=xy)
    peer_times = [measure_seconds(lambda: MiniSom(6, 6, 10).train(values, len(values)))]
    yield "som, 100,000, 6 x 6, an epoch", build_comparison_row(our_times, "MiniSom", peer_times)


def build_estimator(method, k):
    return getattr(geoclust, METHODS[method].estimator)(k)


def measure_stress_cases():
    rows = {}
    for case in ("33,000", *inputs.STRESS_CASES):
        frame = gpd.read_file(inputs.ensure_polygon_file(case))
        graph = geoclust.neighbors(frame).sparse
        k = 200 if case == "k = 200" else 20
        for method in data.CLUSTERING_METHODS:
            features = frame if method == "som" else frame.filter(like="x")
            fit_call = make_fit_call(build_estimator(method, k), features, graph=graph)
            rows.setdefault(method, {})[case] = measure_seconds(fit_call, 1)
    return build_table(rows, "method")


def measure_stability_cost():
    _, columns, values, graph = inputs.load_reference_map("england", islands="link")
    frame, rows = pd.DataFrame(values, columns=columns), {}
    for method in ("cdivclust", "hierarchical", "kmeans"):
        fit_seconds = measure_seconds(
            make_fit_call(build_estimator(method, 20), frame, graph=graph)
        )
        job = partial(geoclust.regionalize, frame, columns, 20, method, graph=graph)
        base_seconds, refit_seconds = measure_interleaved(
            [job, partial(job, stability=N_REFITS)], 1
        )
        rows[method] = {
            f"`stability={N_REFITS}` adds": refit_seconds - base_seconds,
            f"{N_REFITS} single fits take": N_REFITS * fit_seconds,
        }
    return build_table(rows, "method")


def run():
    comparisons = (
        compare_tree_fits,
        compare_contiguity_builders,
        compare_with_ward,
        compare_with_geoda,
        compare_soft_methods,
    )
    yield "Fits", build_table(dict(row for compare in comparisons for row in compare()))
    yield "Awkward inputs", measure_stress_cases()
    yield "Stability", measure_stability_cost()
