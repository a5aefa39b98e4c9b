"""Wrappers for the peer libraries pygeoda and spopt."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pygeoda

REDCAP = "fullorder-wardlinkage"


def measure_queen_weights(frame):
    """Return the seconds to build queen weights, with and without the conversion of `frame`."""
    start_time = time.perf_counter()
    layer = pygeoda.open(frame.iloc[:, :1].set_geometry(frame.geometry))
    conversion_end = time.perf_counter()
    pygeoda.queen_weights(layer)
    return time.perf_counter() - start_time, time.perf_counter() - conversion_end


def _to_geoda_weights(graph):
    lines = [f"0 {graph.shape[0]} units id"]
    for unit, neighbors in enumerate(np.split(graph.indices, graph.indptr[1:-1])):
        lines += [f"{unit} {len(neighbors)}", " ".join(map(str, neighbors))]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "graph.gal")
        path.write_text("\n".join(lines) + "\n")
        return pygeoda.read_gal(str(path), list(map(str, range(graph.shape[0]))))


def run_geoda_method(name, values, graph, k, options, sizes=None, lower_bound=0):
    """Run pygeoda's function `name` on `graph`, and return its seconds and its labels."""
    weights, columns = _to_geoda_weights(graph), np.asarray(values, float).T.tolist()
    if lower_bound:
        options = options | {"bound_variable": list(map(float, sizes)), "min_bound": lower_bound}
    start_time = time.perf_counter()
    result = getattr(pygeoda, name)(*filter(None, [k]), weights, columns, **options)
    return time.perf_counter() - start_time, np.array(result["Clusters"])


def count_spopt_max_p_regions(frame, columns, lower_bound):
    """Return the region count of spopt's max-p, from its construction phase, which fixes it."""
    from libpysal.weights import Queen
    from spopt.region import MaxPHeuristic

    frame[columns] = (frame[columns] - frame[columns].mean()) / frame[columns].std()
    model = MaxPHeuristic(
        frame,
        Queen.from_dataframe(frame, use_index=False),
        columns,
        "PO90",
        lower_bound,
        top_n=2,
        max_iterations_construction=99,
        max_iterations_sa=0,
    )
    model.solve()
    return model.p
