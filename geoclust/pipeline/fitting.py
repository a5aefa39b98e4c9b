"""Fitting a configured estimator to preprocessed data, at one or several values of k."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, NamedTuple, Self

from sklearn.base import clone

from geoclust import progress
from geoclust.errors import GeoclustError, UnreachableKError, collect_warnings
from geoclust.evaluation.scores import Scores, score_partition
from geoclust.graphs import Adjacency
from geoclust.inputs.preprocessing.features import Features
from geoclust.messages import Diagnostic
from geoclust.methods.base import ESTIMATOR_KEYWORDS, Fit, Regionalizer
from geoclust.methods.contiguous import enforce_contiguity
from geoclust.options.arguments import RegionCount
from geoclust.options.methods import METHODS, Method
from geoclust.options.settings import PreprocessingOptions


@dataclass(frozen=True)
class FitData:
    """The input that all fits to one dataset share."""

    features: Features
    adjacency: Adjacency | None


@dataclass(frozen=True)
class ModelConfig:
    """An unfitted estimator, and the options of the contiguity repair that follows its fit."""

    model: Regionalizer
    contiguous: bool = False
    seed: int = 0  # of the contiguity repair

    @classmethod
    def from_options(cls, method: Method, options: Mapping[str, object]) -> Self:
        estimator_class = getattr(import_module(f"geoclust.{method.module}"), method.estimator)
        return cls(estimator_class()).replace_options(options)

    def replace_options(self, options: Mapping[str, Any]) -> Self:
        """Return a copy with the validated `options` applied. Unrelated options are ignored."""
        keywords = {ESTIMATOR_KEYWORDS.get(name, name): value for name, value in options.items()}
        params = {name: keywords[name] for name in self.model.get_params() if name in keywords}
        repair_options = {name: options[name] for name in ("contiguous", "seed") if name in options}
        return replace(self, model=clone(self.model).set_params(**params), **repair_options)

    @property
    def method(self) -> Method:
        return self.model.declaration

    @property
    def is_spatial(self) -> bool:
        return self.contiguous or self.method.is_spatial

    @property
    def is_contiguity_guaranteed(self) -> bool:
        return self.contiguous or self.method.contiguity_mode == "guaranteed"

    def check_options_supported(self, preprocessing: PreprocessingOptions) -> None:
        """Raise GeoclustError if `preprocessing` sets an option that this method cannot satisfy."""
        within, graph_options = preprocessing.roles.within, preprocessing.graph_options
        for option, value in (("within", within), ("barriers", graph_options.barriers)):
            if value is not None and not self.is_contiguity_guaranteed:
                contiguous_methods = [
                    method.name
                    for method in METHODS.values()
                    if method.contiguity_mode == "guaranteed"
                ]
                raise GeoclustError(
                    "contiguity_required",
                    method=self.method.name,
                    option=option,
                    methods=contiguous_methods,
                )
        if preprocessing.dissimilarity is not None:
            self._check_dissimilarity_supported()
        if graph_options.graph_rule == "none" and (self.contiguous or within):
            raise GeoclustError("contiguity_without_graph")

    def _check_dissimilarity_supported(self) -> None:
        if "dissimilarity" not in self.model.supported_fit_arguments:
            raise GeoclustError("dissimilarity_unsupported", method=self.method.name)
        if self.contiguous and self.method.contiguity_mode != "guaranteed":
            raise GeoclustError("contiguous_with_dissimilarity")

    def fit_model(self, data: FitData) -> Fit:
        """Return the estimator's fit, before `enforce_contiguity_if_enabled`."""
        features = data.features
        will_repair = self.contiguous and data.adjacency is not None
        if will_repair and self.method.contiguity_mode != "guaranteed":
            # The estimator would split `together` groups, so the repair enforces them instead.
            features = replace(features, constraints=replace(features.constraints, together=None))
        return self.model.fit_features(features, data.adjacency)

    def enforce_contiguity_if_enabled(self, fit: Fit, data: FitData) -> Fit:
        """Return `fit` with each region made contiguous, if `contiguous` is set."""
        if not self.contiguous or data.adjacency is None:
            return fit
        return enforce_contiguity(fit, data.features, data.adjacency, self.seed)


class ScoredFit(NamedTuple):
    model: Regionalizer
    fit: Fit
    scores: Scores
    diagnostics: list[Diagnostic]
    seconds: float


def fit_and_score_each_k(
    config: ModelConfig, ks: Sequence[RegionCount], data: FitData
) -> Iterator[tuple[RegionCount, ScoredFit | UnreachableKError]]:
    """Yield each of the ascending `ks`, in reverse, with its scored fit or its error.

    A nested method is fitted once, at the largest feasible k, and its hierarchy is then truncated.
    """
    hierarchy: tuple[Regionalizer, Fit, list[Diagnostic]] | None = None
    for k in reversed(ks):
        start_time = time.perf_counter()
        try:
            with collect_warnings(quiet=True) as diagnostics:
                if hierarchy is None or k == "max":
                    k_config = config.replace_options({"k": k})
                    model, fit = k_config.model, k_config.fit_model(data)
                    hierarchy = (model, fit, list(diagnostics)) if model.is_nested() else None
                else:
                    full_model, full_fit, full_diagnostics = hierarchy
                    model = full_model.copy_truncated(k)
                    tree = full_fit.tree and full_fit.tree.cut(k)
                    fit = replace(full_fit, labels=model.labels_, tree=tree)
                    diagnostics += full_diagnostics
                fit = config.enforce_contiguity_if_enabled(fit, data)
        except UnreachableKError as error:
            yield k, error
            continue
        seconds = time.perf_counter() - start_time
        with progress.track_step(progress.Phase.SCORE):
            scores = score_partition(data.features, data.adjacency, fit.labels) | dict(fit.scores)
        is_contiguous = scores["pieces"] in (fit.k, None)
        if k not in (fit.k, "max") or (config.is_contiguity_guaranteed and not is_contiguous):
            raise RuntimeError(
                f"method={config.method.name!r} with k={k} returned {fit.k} regions "
                f"in {scores['pieces']} connected components."
            )
        yield k, ScoredFit(model, fit, scores, diagnostics, seconds)
