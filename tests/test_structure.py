"""scikit-learn's conventions, the option declarations, and the direction of imports."""

import ast
import dataclasses
import sys

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import geoclust
from geoclust.options import common
from geoclust.options.methods import METHODS
from geoclust.options.settings import PageKeywords, PreprocessingOptions, Settings
from tests.data import ROOT

ESTIMATORS = [getattr(geoclust, method.estimator)() for method in METHODS.values()]
# Each layer may import only the layers before it.
LAYERS = [
    *("version", "messages", "errors", "type_aliases", "options", "progress", "compute"),
    *("graphs", "conditions", "tree", "units", "inputs", "methods", "evaluation", "hydrology"),
    *("results", "export", "pipeline", "cli", "__main__"),
]


def get_expected_failures(estimator):
    reasons = {
        "check_dtype_object": "Objects may be categories, so a stray one is a GeoclustError that "
        "names the column, and not NumPy's TypeError."
    }
    if hasattr(estimator, "predict_proba"):
        reasons["check_sample_weight_equivalence_on_dense_data"] = (
            "Starts are drawn at random from the rows, so repeating rows changes them."
        )
    return reasons


# Districts needs a graph, and these checks pass only arrays.
@pytest.mark.slow
@parametrize_with_checks(
    [model for model in ESTIMATORS if model.declaration.has_features],
    expected_failed_checks=get_expected_failures,
    xfail_strict=True,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_estimators_have_the_declared_options_and_defaults(estimator):
    shared_params = {
        "n_clusters",
        "random_state",
        "scale",
        "transforms",
        "column_weights",
        "categorical",
        "nodata",
        "n_jobs",
    }
    method_params = {
        name: value
        for name, value in estimator.get_params().items()
        if name not in {*shared_params, "init"}
    }
    assert method_params == {
        option.name: option.default for option in estimator.declaration.options
    }


def test_every_declared_option_reaches_a_stage():
    stages = Settings.__subclasses__()
    field_names = {field.name for stage in stages for field in dataclasses.fields(stage)}
    option_names = {
        option.name
        for option in (*common.COMMON_OPTIONS, *common.STABILITY_OPTIONS, *common.PAGE_OPTIONS)
    }
    assert option_names - field_names == {"contiguous"}  # a field of ModelConfig
    assert set(PageKeywords.__annotations__) == {option.name for option in common.PAGE_OPTIONS}


def test_settings_are_validated_and_frozen():
    settings = PreprocessingOptions.from_options({"tolerance": "2", "weight": "area"})
    assert (settings.graph_options.tolerance, settings.graph_options.graph) == (2.0, "auto")
    with pytest.raises(dataclasses.FrozenInstanceError):
        settings.roles.weight = None
    with pytest.raises(geoclust.GeoclustError, match="islands must be"):
        PreprocessingOptions.from_options({"islands": "sink"})


def iter_imported_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_follow_layer_order():
    paths = [path for path in (ROOT / "geoclust").rglob("*.py") if path.name != "__init__.py"]
    assert len(paths) > 50
    for path in paths:
        layer = path.relative_to(ROOT / "geoclust").parts[0].removesuffix(".py")
        for package, *submodules in (name.split(".") for name in iter_imported_names(path)):
            if package == "geoclust":
                # The top-level package exports the pipeline.
                imported_layer = submodules[0] if submodules else "pipeline"
                assert LAYERS.index(imported_layer) <= LAYERS.index(layer), (path, submodules)


def test_plugin_needs_only_qgis_and_python_3_9():
    for path in (ROOT / "qgis_plugin").glob("*.py"):
        ast.parse(path.read_text("utf-8"), feature_version=(3, 9))
        packages = {name.split(".")[0] for name in iter_imported_names(path)}
        # Processing itself imports GDAL's bindings, so every QGIS with Processing has them.
        assert packages - set(sys.stdlib_module_names) <= {"qgis", "processing", "osgeo"}
