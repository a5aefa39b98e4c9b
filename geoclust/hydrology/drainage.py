"""Drainage between regions: their outlets, downstream regions and upstream areas."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from geoclust.compute import kernel
from geoclust.conditions import format_percentage
from geoclust.inputs.graph.rivers import OUTLET, find_next_included_rows


@kernel
def _compute_upstream_areas_and_preorder_ranges(
    downstream: np.ndarray, areas: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each unit's upstream area, and the start and stop of its catchment's index range.

    Flow accumulation in topological order. The ranges are those of a preorder traversal from the
    outlets, so nested catchments have nested ranges. O(units).
    """
    n_units = len(downstream)
    in_degrees, order = np.zeros(n_units, np.int64), np.empty(n_units, np.int64)
    counts, totals, starts = np.ones(n_units, np.int64), areas.copy(), np.zeros(n_units, np.int64)
    for target in downstream:
        if target != OUTLET:
            in_degrees[target] += 1
    n_sorted = 0
    for unit in range(n_units):  # from each headwater down to a unit with an unvisited tributary
        while unit != OUTLET and in_degrees[unit] == 0:
            order[n_sorted] = unit
            n_sorted += 1
            in_degrees[unit] = -1  # marks the unit as visited
            target = downstream[unit]
            if target != OUTLET:
                starts[unit] = counts[target]
                counts[target] += counts[unit]
                totals[target] += totals[unit]
                in_degrees[target] -= 1
            unit = target
    next_start = 0
    for unit in order[::-1]:
        if downstream[unit] == OUTLET:
            starts[unit] = next_start
            next_start += counts[unit]
        else:
            starts[unit] += starts[downstream[unit]]
    return totals, starts, starts + counts


def _find_nearest_labeled_downstream_units(
    downstream: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the label of each unit's next labeled unit downstream; -1 for none."""
    next_rows = find_next_included_rows(downstream, labels >= 0)
    return next_rows, np.where(next_rows == OUTLET, -1, labels[next_rows])


def build_drainage_table(
    downstream: np.ndarray,
    labels: np.ndarray,
    region_numbers: np.ndarray,
    unit_names: pd.Index,
    areas: np.ndarray,
) -> pd.DataFrame:
    """Return each region's outlets, downstream regions and upstream area.

    `labels` is -1 for an excluded unit. The upstream area is all that drains through any of the
    region's outlets, including the region itself.
    """
    _, next_labels = _find_nearest_labeled_downstream_units(downstream, labels)
    outlet_rows = np.flatnonzero((labels >= 0) & (next_labels != labels))
    upstream_areas, starts, stops = _compute_upstream_areas_and_preorder_ranges(downstream, areas)
    outlets = pd.DataFrame(
        {
            "name": unit_names[outlet_rows],
            "into": np.r_[region_numbers, 0][next_labels[outlet_rows]],
            "start": starts[outlet_rows],
            "stop": stops[outlet_rows],
            "area": upstream_areas[outlet_rows],
        }
    ).set_axis(labels[outlet_rows])
    # Water can leave a region and return; the upper outlet's catchment is then in the lower's.
    preordered = outlets.sort_values("start")
    max_stops = preordered["stop"].groupby(level=0).cummax()
    previous_stops = max_stops.groupby(level=0).shift(fill_value=0)
    disjoint_areas = preordered["area"].where(preordered["start"] >= previous_stops, 0)
    targets_by_region = outlets["into"][outlets["into"] > 0].groupby(level=0)
    drains_to = targets_by_region.agg(lambda targets: ",".join(map(str, sorted(set(targets)))))
    table = {
        "n_outlets": outlets.groupby(level=0).size(),
        "outlets": outlets["name"].groupby(level=0).agg(",".join),
        "drains_to": drains_to.astype("str"),
        "upstream_area": disjoint_areas.groupby(level=0).sum(),
    }
    return pd.DataFrame(table).reindex(range(len(region_numbers)))


@dataclass(frozen=True)
class RegionFlow:
    """The area of `region` that drains directly into one other region, or out of the network."""

    region: int
    downstream_region: int | None  # None at a terminal outlet or a sink
    area: float
    share: float  # of the region's area, or of its unit count if the units have no area
    main_outlet_row: int  # the row of `units`, from 1, that drains most of this area


def compute_drainage_between_regions(
    downstream: np.ndarray, labels: np.ndarray, region_numbers: np.ndarray, areas: np.ndarray
) -> list[RegionFlow]:
    """Return the flows out of every region, sorted by region and then by descending share."""
    next_rows, next_labels = _find_nearest_labeled_downstream_units(downstream, labels)
    is_outlet = next_labels != labels
    rows = np.flatnonzero(labels >= 0)
    next_outlets = find_next_included_rows(next_rows, is_outlet)
    outlet_rows = np.where(is_outlet[rows], rows, next_outlets[rows])
    weights = areas[rows] if areas.any() else np.ones(len(rows))
    units = pd.DataFrame({"area": areas[rows], "weight": weights})
    outlets = units.groupby(outlet_rows).sum().sort_values("weight", ascending=False, kind="stable")
    outlets["row"] = outlets.index
    totals = outlets.groupby([labels[outlets.index], next_labels[outlets.index]]).agg(
        {"area": "sum", "weight": "sum", "row": "first"}
    )
    region_weights = totals["weight"].groupby(level=0).transform("sum")
    totals["share"] = (totals["weight"] / region_weights).fillna(0)
    flows = [
        RegionFlow(
            region=int(region_numbers[source]),
            downstream_region=int(region_numbers[target]) if target >= 0 else None,
            area=area,
            share=share,
            main_outlet_row=int(row) + 1,
        )
        for (source, target), area, share, row in totals[["area", "share", "row"]].itertuples()
    ]
    return sorted(flows, key=lambda flow: (flow.region, -flow.share))


def format_region_flows(flows: list[RegionFlow], region_numbers: np.ndarray) -> list[str]:
    """Return a text for each region, such as "outlet 71%, region 2 29%"."""
    texts: dict[int, list[str]] = {number: [] for number in region_numbers.tolist()}
    for flow in flows:
        target = flow.downstream_region
        destination = "outlet" if target is None else f"region {target}"
        texts[flow.region].append(f"{destination} {format_percentage(flow.share)}")
    return [", ".join(parts) for parts in texts.values()]
