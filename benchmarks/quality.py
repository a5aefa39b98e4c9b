"""The quality of the regions, against published results, peer libraries and planted partitions."""

import numpy as np
from scipy import ndimage
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.metrics import adjusted_rand_score

import geoclust
from benchmarks import geoda, inputs
from benchmarks.timing import build_table, run_in_subprocess
from geoclust import regionalize
from geoclust.export.pages.comparison_charts import rasterize_unit_indices
from geoclust.units.factory import build_units
from tests import data

# The best `explained` on climate_grid in Kong (2022), whose regions need not be contiguous.
PUBLISHED_BEST = {
    3: 0.6874,
    4: 0.7966,
    5: 0.8290,
    6: 0.8547,
    7: 0.8694,
    8: 0.8848,
    9: 0.8942,
    10: 0.9045,
    12: 0.9172,
    15: 0.9301,
}
CLIMATE_EFFORT = 32
TUNING_MAPS = ("jacksboro", "bow", "guerry", "lyon", "us_counties", "england")
HELD_OUT_MAPS = ("restigouche", "new_hope")
METHOD_OPTIONS = {f"`{method}`": {"method": method} for method in data.CLUSTERING_METHODS} | {
    "`cdivclust`, contiguous": {"contiguous": True},
    "`kmeans`, compactness 0": {"method": "kmeans", "compactness": 0, "min_size": 0},
}
GEODA_METHODS = {
    "pygeoda SKATER": ("skater", {}),
    "pygeoda REDCAP": ("redcap", {"method": geoda.REDCAP}),
    "pygeoda AZP": ("azp_sa", {"cooling_rate": 0.85}),
}
# REDCAP and SKATER store all pairwise distances, and AZP's annealing takes minutes.
MAX_UNITS = {"redcap": 10_000, "skater": 10_000, "azp_sa": 1_000}


def iter_peer_labels(values, graph, k):
    """Yield the name and labels of each peer method that can handle this many units."""
    ward = AgglomerativeClustering(k, connectivity=graph)
    yield "scikit-learn Ward", ward.fit_predict(values)
    for peer, (name, options) in GEODA_METHODS.items():
        if len(values) <= MAX_UNITS[name]:
            _, labels = run_in_subprocess(geoda.run_geoda_method, name, values, graph, k, options)
            yield peer, labels
    yield "scikit-learn k-means, no map", KMeans(k, n_init=10, random_state=0).fit_predict(values)


def score_labels(labels, reference):
    """Return geoclust's scores for a peer's `labels` on `reference`."""
    frame = reference.frame[reference.columns].assign(zone=labels + 1)
    return geoclust.score(frame, reference.columns, "zone", graph=reference.graph).scores


def measure_reference_maps():
    """Return two tables by method and map: homogeneity and contiguity, and rule accuracy."""
    score_rows, rule_rows = {}, {}
    for name in (*TUNING_MAPS, *HELD_OUT_MAPS):
        reference = inputs.load_reference_map(name, islands="drop")
        k = inputs.SETS[name][1]
        method_scores = {}
        for label, options in METHOD_OPTIONS.items():
            result = regionalize(reference.frame, reference.columns, k, **options)
            method_scores[label] = result.scores
            if label in ("`kmeans`", "`hierarchical`", "`cdivclust`, contiguous"):
                obeyed, elsewhere = result.regions[["obeyed", "elsewhere"]].mean()
                rule_rows.setdefault(label, {})[name] = f"{obeyed:.0%} / {elsewhere:.0%}"
        for peer, labels in iter_peer_labels(reference.values, reference.graph, k):
            method_scores[peer] = score_labels(labels, reference)
        for label, scores in method_scores.items():
            cell = f"{scores['explained']:.0%} / {scores['inner_links']:.0%} / {scores['pieces']:,}"
            score_rows.setdefault(label, {})[f"{name}, k = {k}"] = cell
    return build_table(score_rows, "method"), build_table(rule_rows, "method")


def compute_narrow_fraction(labels, raster):
    """Return the fraction of pixels that a morphological opening by a 7-pixel disk removes."""
    is_inside = (raster >= 0) & (labels[raster] > 0)
    nearest = ndimage.distance_transform_edt(
        ~is_inside, return_distances=False, return_indices=True
    )
    # Extend the regions past the map's boundary, so that a narrow coast does not count.
    regions = labels[raster[tuple(nearest)]]
    disk = np.hypot(*np.ogrid[-3:4, -3:4]) < 3.5
    min_labels = ndimage.minimum_filter(regions, footprint=disk)
    max_labels = ndimage.maximum_filter(regions, footprint=disk)
    return (~ndimage.binary_dilation(min_labels == max_labels, disk))[is_inside].mean()


def measure_compactness():
    """Return the explained variance and the narrow fraction for each `compactness`."""
    rows = {}
    for name in ("us_counties", "england"):
        frame = data.read_dataset(name)
        raster = rasterize_unit_indices(build_units(frame))
        for compactness in (0, 0.15, "auto", 0.6):
            options = {"compactness": compactness, "islands": "drop"}
            result = regionalize(frame, *data.SETS[name], "kmeans", **options)
            narrow_fraction = compute_narrow_fraction(
                result.labels.to_numpy(int, na_value=0), raster
            )
            rows.setdefault(str(compactness), {})[name] = (
                f"{result.scores['explained']:.0%} / {narrow_fraction:.0%}"
            )
    return build_table(rows, "compactness")


def measure_climate_grid():
    frame, explained = data.read_dataset("climate_grid"), {}
    values, graph = frame.filter(regex="^(pr|temp)"), geoclust.neighbors(frame, "rook")
    for k in PUBLISHED_BEST:
        model = geoclust.RegionalKMeans(k, compactness=0, min_size=0, effort=CLIMATE_EFFORT)
        explained[k] = 1 - model.fit(values, graph=graph).inertia_ / values.size
    rows = {"published": PUBLISHED_BEST, "`kmeans`": explained}
    return build_table(rows, "k").map("{:.4f}".format)


def measure_lower_bounds():
    reference, rows = inputs.load_reference_map("us_counties"), {}
    for k, lower_bound in ((10, 5e6), (10, 15e6), ("max", 5e6), ("max", 5e5)):
        result = regionalize(
            reference.frame, reference.columns, k, "kmeans", size="PO90", min_size=lower_bound
        )
        row = {"`kmeans`": f"{result.k} / {result.scores['explained']:.0%}"}
        peers = {name: GEODA_METHODS[name] for name in ("pygeoda SKATER", "pygeoda REDCAP")}
        if k == "max":
            peers = {"pygeoda greedy": ("maxp_greedy", {})}
        for peer, (name, options) in peers.items():
            arguments = name, reference.values, reference.graph, None if k == "max" else k, options
            labels = run_in_subprocess(
                geoda.run_geoda_method, *arguments, reference.frame["PO90"], lower_bound
            )[1]
            row[peer] = f"{labels.max()} / {score_labels(labels, reference)['explained']:.0%}"
        if (k, lower_bound) == ("max", 5e6):
            row["spopt"] = run_in_subprocess(
                geoda.count_spopt_max_p_regions, reference.frame, reference.columns, lower_bound
            )
        rows[f"k = {k}, floor {lower_bound:,.0f}"] = row
    return build_table(rows)


def measure_planted_recovery():
    rows, frames = {}, [data.make_planted_regions(seed=seed) for seed in range(3)]
    noisy = data.make_planted_regions(1500, signal=1.6)
    for method in data.CLUSTERING_METHODS:
        rand_indices = [
            adjusted_rand_score(frame["truth"], regionalize(frame, "x*", 5, method).labels)
            for frame in frames
        ]
        result = regionalize(noisy, "x*", 5, method, stability=50)
        majority_truth = (
            noisy["truth"].groupby(result.labels).transform(lambda truth: truth.mode()[0])
        )
        is_mislabeled = noisy["truth"] != majority_truth
        is_least_confident = result.units["confidence"].rank(method="first") <= len(noisy) / 10
        rows[f"`{method}`"] = {
            "adjusted Rand, worst of 3 maps": min(rand_indices),
            "wrong, least confident tenth": f"{is_mislabeled[is_least_confident].mean():.0%}",
            "wrong, the rest": f"{is_mislabeled[~is_least_confident].mean():.1%}",
        }
    return build_table(rows, "method")


def run():
    scores, rules = measure_reference_maps()
    yield "Maps that were not tuned on", scores.iloc[:, len(TUNING_MAPS) :]
    yield "Maps that were tuned on", scores.iloc[:, : len(TUNING_MAPS)]
    yield "Rules", rules
    yield "Narrow arms", measure_compactness()
    yield "Climate records", measure_climate_grid()
    yield "Floors", measure_lower_bounds()
    yield "Planted regions", measure_planted_recovery()
