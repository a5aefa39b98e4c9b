"""Zone columns, and the constraints `start`, `fixed` and `together` that they define."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from geoclust import graphs
from geoclust.errors import GeoclustError, warn
from geoclust.graphs import Adjacency
from geoclust.inputs.columns import Column
from geoclust.inputs.numbers import to_canonical_text
from geoclust.inputs.preprocessing import missing_values

NO_REGION = -1


@dataclass(frozen=True)
class Constraints:
    """The constraints on each unit's label. The field names are the names of the options.

    `start` and `fixed` hold labels from 0, with `NO_REGION` for a unit that has none.
    """

    start: np.ndarray | None = None
    max_moved: float | None = None  # a fraction of the units that have a label in `start`
    fixed: np.ndarray | None = None
    together: pd.Categorical | None = None  # missing for a unit that is in no group

    @property
    def active_options(self) -> Sequence[str]:
        """The names of the options that are set."""
        return [name for name, value in vars(self).items() if value is not None]

    @property
    def has_fixed_numbering(self) -> bool:
        """Whether the labels refer to the user's zones, and so must not be renumbered."""
        return self.start is not None or self.fixed is not None

    @property
    def max_moved_count(self) -> int | None:
        if self.start is None or self.max_moved is None:
            return None
        return int(self.max_moved * np.count_nonzero(self.start != NO_REGION) + 1e-9)

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            start=None if self.start is None else self.start[rows],
            fixed=None if self.fixed is None else self.fixed[rows],
            together=None if self.together is None else self.together[rows],
        )

    def compute_moved_mask(self, labels: np.ndarray) -> np.ndarray | None:
        """Return which units have left their region in `start`; None without `start`."""
        return None if self.start is None else (self.start != NO_REGION) & (labels != self.start)

    def is_within_move_limit(self, labels: np.ndarray) -> bool:
        """Return whether `labels` move no more units than `max_moved` allows."""
        moved_mask, max_count = self.compute_moved_mask(labels), self.max_moved_count
        return moved_mask is None or max_count is None or moved_mask.sum() <= max_count

    def is_fixed_and_together_satisfied(self, labels: np.ndarray) -> bool:
        """Return whether `labels` satisfy `fixed` and `together`."""
        if self.fixed is not None and ((self.fixed != NO_REGION) & (self.fixed != labels)).any():
            return False
        if self.together is None:
            return True
        return not (pd.Series(labels).groupby(self.together, observed=True).nunique() > 1).any()


@dataclass(frozen=True)
class ZoneNumbering:
    """The labels of the user's zones: label i is `values[i]`, and higher labels are new regions."""

    values: list[str]

    @classmethod
    def from_columns(
        cls, start: Column | None, fixed: Column | None, k: int | None
    ) -> "ZoneNumbering":
        """Number the zones of both columns. In `fixed`, 0 means no zone, unless `start` has it."""
        start_zones = [] if start is None else start.list_present_levels()
        fixed_zones = [] if fixed is None else fixed.list_present_levels()
        new_zones = [zone for zone in fixed_zones if zone not in start_zones and zone != "0"]
        if start is not None and new_zones and (k is None or len(start_zones) + len(new_zones) > k):
            assert fixed is not None
            raise GeoclustError(
                "fixed_zone_unknown", fixed=fixed.name, zones=new_zones, start=start.name
            )
        numbering = cls([*start_zones, *new_zones])
        if not numbering.values:
            name = next(column.name for column in (start, fixed) if column)
            raise GeoclustError("zone_column_empty", column=name)
        if not numbering.has_only_positive_integers:
            return numbering
        numbers = sorted(map(int, numbering.values))
        if k and numbers[-1] <= k:  # the new regions take the unused numbers
            numbers = list(range(1, k + 1))
        return cls([str(number) for number in numbers])

    @property
    def has_only_positive_integers(self) -> bool:
        """Whether every zone is a positive integer, which then serves as its region number."""
        return all(re.fullmatch("[1-9][0-9]{0,8}", value) for value in self.values)

    def encode_labels(self, column: Column | None) -> np.ndarray | None:
        """Return the label of each unit's zone in `column`, or NO_REGION."""
        if column is None:
            return None
        label_by_zone = {zone: label for label, zone in enumerate(self.values)}
        level_labels = [label_by_zone.get(level, NO_REGION) for level in column.levels]
        return np.array([*level_labels, NO_REGION], np.int32)[column.to_codes()]

    def list_region_numbers(self, k: int) -> np.ndarray:
        """Return the region number of each of `k` labels. New regions follow the last zone."""
        if not self.has_only_positive_integers:
            return np.arange(1, k + 1)
        numbers = list(map(int, self.values))
        return np.array([*numbers, *range(numbers[-1] + 1, numbers[-1] + 1 + k)][:k])

    @property
    def names(self) -> dict[int, str] | None:
        """The zones by region number, or None if they are numeric."""
        return None if self.has_only_positive_integers else dict(enumerate(self.values, 1))


def mask_and_check_zone_nodata(column: Column, nodata: Sequence[float] | None) -> Column:
    """Return the zone column with its nodata codes and negative integers set to missing.

    An undeclared positive code, such as 9999, is an error. An empty `nodata` keeps every value.
    """
    if nodata is not None and not nodata:
        return column
    column = missing_values.mask_nodata_and_infinities(column, nodata or [])
    is_negative = [
        bool(re.fullmatch(r"-([0-9]+|[0-9.]+e\+[0-9]+)", zone)) for zone in column.levels
    ]
    is_missing = np.array([*is_negative, True])[column.to_codes()]
    column = replace(column, values=np.where(is_missing, np.nan, column.values))
    missing_values.check_undeclared_nodata_codes([column], nodata)
    return column


def replace_region_names_with_numbers(fixed: Column, regions: pd.DataFrame | None) -> Column:
    """Replace the names in `fixed` by the numbers that they have in an earlier result's `regions`.

    Only a unique name is replaced. A name that is also a region's number stays a number, unless
    every level of `fixed` is a name.
    """
    if regions is None:
        return fixed
    names = regions["name"].map(to_canonical_text)
    numbers = regions["region"].map(to_canonical_text)
    is_unique = ~names.duplicated(False)
    number_by_name = dict(zip(names[is_unique], numbers[is_unique], strict=True))
    if not set(fixed.list_present_levels()) <= number_by_name.keys():
        number_by_name |= dict(zip(numbers, numbers, strict=True))
    resolved_levels = [number_by_name.get(level, level) for level in fixed.levels]
    codes, levels = pd.factorize(pd.Index(resolved_levels))
    return Column(fixed.name, np.r_[codes, np.nan][fixed.to_codes()], tuple(levels))


def read_together_groups(together: Column, adjacency: Adjacency | None) -> pd.Categorical:
    """Return each unit's group in `together`; missing for an unconstrained unit.

    The value 0 means unconstrained, as it does in `fixed`. It is a group only if the groups are
    evidently numbered from 0: its units are connected, and at most twice the largest other group.
    """
    groups = pd.Categorical(together.decode_values())
    if "0" not in groups.categories:
        return groups
    is_zero = np.asarray(groups == "0")
    nonzero_groups = groups.remove_categories("0")
    largest_count = max(nonzero_groups.value_counts(), default=0)
    is_disconnected = (
        adjacency is None
        or graphs.label_components(graphs.extract_subgraph(adjacency, is_zero)).any()
    )
    if not is_disconnected and is_zero.sum() <= 2 * largest_count:
        return groups
    warn("zero_means_no_group", column=together.name, count=is_zero.sum())
    return nonzero_groups
