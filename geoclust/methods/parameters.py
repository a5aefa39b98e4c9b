"""The constructors of the estimators that cluster columns, generated from annotated fields."""

import inspect
from dataclasses import KW_ONLY, dataclass, fields
from typing import TypeVar, dataclass_transform

from geoclust.methods.base import Regionalizer
from geoclust.type_aliases import ColumnKeys, ColumnWeights, NoData, Transforms


@dataclass(eq=False, repr=False)  # scikit-learn provides both
class FeatureRegionalizer(Regionalizer):
    """The parameters that every such estimator takes. A subclass adds its own as fields."""

    n_clusters: int | str = 2
    _: KW_ONLY
    scale: str = "zscore"
    transforms: Transforms | None = None
    column_weights: ColumnWeights | None = None
    categorical: ColumnKeys | None = None
    nodata: NoData | None = None
    n_jobs: int | None = None


E = TypeVar("E", bound=FeatureRegionalizer)


@dataclass_transform(eq_default=False, kw_only_default=True)
def generate_init(estimator: type[E]) -> type[E]:
    """Add an `__init__` that stores the fields. Its signature lists the shared keywords last."""
    dataclass(eq=False, repr=False, kw_only=True)(estimator)
    shared_keywords = {field.name for field in fields(FeatureRegionalizer) if field.kw_only}
    signature = inspect.signature(estimator.__init__)
    parameters = sorted(signature.parameters.values(), key=lambda p: p.name in shared_keywords)
    estimator.__init__.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return estimator
