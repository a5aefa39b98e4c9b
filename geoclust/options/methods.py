"""The declarations of the methods and their specific options."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from geoclust.errors import GeoclustError
from geoclust.messages import build_diagnostic
from geoclust.options.option import Option


@dataclass(frozen=True)
class TradeOff:
    """An option that trades homogeneity against contiguity, and the `values` to plot it at."""

    option: str
    values: tuple[float, ...]
    help: str


@dataclass(frozen=True)
class Method:
    """A method's declaration. Its class is `estimator` in `geoclust.<module>`."""

    name: str
    title: str
    module: str
    estimator: str
    contiguity_mode: Literal["ignored", "encouraged", "guaranteed"]
    help: str
    options: tuple[Option, ...]
    supports_max_k: bool = False  # whether k may be "max"
    needs_coordinates: bool = False
    needs_edge_length: bool = False
    is_soft: bool = False  # whether it returns a membership matrix
    has_features: bool = True  # whether it clusters on columns
    default_contiguity: Literal["queen", "rook"] = "queen"  # of polygons, for graph="auto"
    supports_start: bool = False  # whether it accepts start, max_moved and fixed
    trade_off: TradeOff | None = None
    fragmentation_hint: str = ""  # the summary's hint if the regions have many components

    @property
    def is_spatial(self) -> bool:
        return self.contiguity_mode != "ignored"

    @property
    def supported_constraints(self) -> tuple[str, ...]:
        """The constraint options that it enforces. `contiguous` adds `together` to any method."""
        constraints = ["start", "max_moved", "fixed"] if self.supports_start else []
        if self.contiguity_mode == "guaranteed":
            constraints.append("together")
        return tuple(constraints)


# fmt: off
_MIN_SIZE = Option("min_size", "number", "Least size of a region, in units unless size is given.",
    minimum=0, per_size=True, label="Least size of a region",
    python_type="float | Mapping[str, float]")
_AUTO_MIN_SIZE = replace(_MIN_SIZE, default="auto", choices=("auto",),
    help=f"{_MIN_SIZE.help} auto is a fifth of the mean size and weight, lowered if k needs it; "
    "0 is no floor.",
    python_type="float | Literal['auto'] | Mapping[str, float]")
_MAX_SIZE = replace(_MIN_SIZE, name="max_size", label="Greatest size of a region",
    help="Greatest size of a region, in units unless size is given.")
_BALANCE = Option("balance", "number", "5% or 0.05 keeps every region within 5% of the mean size.",
    minimum=0, maximum=1, per_size=True, is_fraction=True,
    python_type="float | str | Mapping[str, float | str]")
MAX_MOVED = Option("max_moved", "number",
    "Share of the units that may leave their region in start, for better regions: 10% or 0.1. By "
    "default, as few as the other conditions need.", minimum=0, maximum=1, is_fraction=True,
    python_type="float | str")
_COMPACTNESS = Option("compactness", "number",
    "Price of a longer border: 0 lets regions grow arms or scatter. auto grows with the number of "
    "units in a region.", "auto", ("auto",), minimum=0)
_EFFORT = Option("effort", "number", "How long to search; time grows in proportion.",
    1.0, minimum=0.1, maximum=1000)
_SMOOTH = Option("smooth", "integer",
    "How many times values are averaged over neighbours before the rules ask about them. More "
    "gives fewer pieces; 0 asks about each unit's own values only.",
    0, minimum=0, maximum=100, label="Rounds of smoothing")
_SPATIAL_WEIGHT = Option("spatial_weight", "number",
    "How strongly neighbours pull on a unit; 0 gives the non-spatial method.", minimum=0)
_N_INIT = Option("n_init", "integer", "Starts, of which the best is kept.", 4, minimum=1,
    advanced=True)
_MAX_ITER = Option("max_iter", "integer", "Most iterations of a start; for GeoSOM, its epochs.",
    300, minimum=1, advanced=True)
_TOL = Option("tol", "number", "Stop when an iteration gains less than this share.", minimum=0,
    advanced=True)

METHODS = {method.name: method for method in (
    Method("cdivclust", "C-DIVCLUS-T", "methods.divisive.estimator", "CDivclusT", "encouraged",
        "A tree of yes/no questions that favours keeping neighbours together.", (
            Option("alpha", "number",
                "Weight of likeness (1) against keeping neighbours together (0). auto and "
                "endpoints are two ways to choose it from the data.",
                "auto", ("auto", "endpoints"), minimum=0, maximum=1),
            _AUTO_MIN_SIZE, _SMOOTH,
        ), trade_off=TradeOff("alpha", (0.0, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0),
            "A higher alpha favours likeness, a lower one keeping neighbours together."),
        fragmentation_hint="Method ruletree has exact rules and far fewer pieces; method kmeans "
            "makes each region one piece, with a rule that holds for 90% of it."),
    Method("divclust", "DIVCLUS-T", "methods.divisive.estimator", "DivclusT", "ignored",
        "A tree of yes/no questions that ignores the map.",
        (replace(_AUTO_MIN_SIZE, default=None),)),
    Method("ruletree", "Regional rule tree", "methods.ruletree.estimator", "RegionalRuleTree",
        "encouraged", "Exact rules, searched for regions that are alike and hold together.", (
            _COMPACTNESS, replace(_SMOOTH, default="auto", choices=("auto",)),
            _AUTO_MIN_SIZE, _EFFORT,
        ), needs_edge_length=True,
        fragmentation_hint="A higher compactness gives fewer, and method kmeans one each."),
    Method("kmeans", "Regional k-means", "methods.kmeans", "RegionalKMeans", "guaranteed",
        "Connected regions, searched for likeness and short borders. Their size can be bounded.", (
            _COMPACTNESS, _EFFORT, _AUTO_MIN_SIZE, _MAX_SIZE, _BALANCE,
        ), supports_max_k=True, supports_start=True),
    Method("districts", "Districts", "methods.districts", "Districts", "guaranteed",
        "Connected regions within bounds on their size, searched for short borders.", (
            _EFFORT, _MIN_SIZE, _MAX_SIZE,
            replace(_BALANCE, help=f"{_BALANCE.help} With no bound at all, 5% if it can be had."),
        ), supports_max_k=True, has_features=False, default_contiguity="rook", supports_start=True),
    Method("hierarchical", "Hierarchical clustering", "methods.agglomerative.estimator",
        "SpatialAgglomerative", "guaranteed",
        "Merges the most alike touching clusters, step by step, into nested regions.", (
            Option("linkage", "choice", "How unlike two clusters are.",
                "ward", ("ward", "single", "complete", "average", "centroid")),
        )),
    Method("skater", "SKATER", "methods.skater", "Skater", "guaranteed",
        "Cuts a minimum spanning tree of the links into connected regions.", (_MIN_SIZE,)),
    Method("fuzzy", "Spatial fuzzy c-means", "methods.soft.fuzzy", "SpatialFuzzyCMeans",
        "encouraged", "Gives each unit a degree of membership in every region.", (
            Option("fuzziness", "number",
                "How soft the memberships are. auto is 1.5, lowered if the regions would blur "
                "into one.", "auto", ("auto",), minimum=1.01, maximum=10),
            replace(_SPATIAL_WEIGHT, default=2.0), _N_INIT, _MAX_ITER, replace(_TOL, default=1e-7),
        ), is_soft=True),
    Method("mixture", "Spatial Gaussian mixture", "methods.soft.mixture", "SpatialGaussianMixture",
        "encouraged", "Gives each unit a probability for every region, helped by its neighbours.", (
            Option("covariance_type", "choice", "The shapes that clusters may take.",
                "full", ("full", "tied", "diag", "spherical")),
            Option("hard", "flag", "Put each unit wholly in one cluster while fitting.", False),
            replace(_SPATIAL_WEIGHT, default="auto", choices=("auto",)),
            Option("reg_covar", "number", "Added to every variance, to keep clusters open.",
                1e-6, minimum=1e-12, advanced=True),
            _N_INIT, _MAX_ITER, replace(_TOL, default=1e-4),
        ), is_soft=True),
    Method("som", "GeoSOM", "methods.soft.som", "GeoSOM", "encouraged",
        "A self-organising map laid over the real one, with its neurons grouped into regions.", (
            Option("grid", "source", "Rows and columns of neurons, as 8x6.", "auto",
                python_type="str | int | tuple[int, int]"),
            Option("geo_tolerance", "integer",
                "Grid steps that a unit's neuron may lie from the one nearest to it on the map.",
                1, minimum=0),
            replace(_N_INIT, default=1),
            replace(_MAX_ITER, default="auto", choices=("auto",)),
        ), needs_coordinates=True, is_soft=True),
    Method("overlapping", "Overlapping k-means", "methods.soft.overlapping",
        "SpatialOverlappingKMeans", "encouraged",
        "Lets a unit belong to several regions where it is a blend of them.", (
            Option("max_overlap", "integer", "Most regions that a unit may belong to.", minimum=1),
            Option("blend", "choice",
                "Whether a unit in several regions is like their mean, or like their sum, as where "
                "two sources pollute.", "mean", ("mean", "sum")),
            replace(_SPATIAL_WEIGHT, default=0.3), _N_INIT, _MAX_ITER, replace(_TOL, default=1e-6),
        ), is_soft=True),
)}
# fmt: on
METHOD = Option("method", "choice", "Clustering method.", "cdivclust", tuple(METHODS))
# The names of these methods in other software.
_METHOD_BY_EXTERNAL_NAME = {
    **dict.fromkeys(("ward", "agglomerative", "schc", "redcap"), "hierarchical"),
    **dict.fromkeys(("maxp", "azp", "arisel", "regionkmeans"), "kmeans"),
}


def get_method_declaration(name: object) -> Method:
    """Return the declaration of the method `name`, or of the default method if `name` is None."""
    name = str(METHOD.default if name is None else name)
    if name in METHODS:
        return METHODS[name]
    external_name = re.sub("[^a-z]", "", name.lower())
    if external_name not in _METHOD_BY_EXTERNAL_NAME:
        raise GeoclustError("unknown_method", name=name, known=METHODS)
    method_name = _METHOD_BY_EXTERNAL_NAME[external_name]
    settings = build_diagnostic("max_p_settings") if external_name == "maxp" else None
    raise GeoclustError(
        "method_has_other_name", name=name, method=method_name, settings=settings, known=METHODS
    )


def merge_options_of_all_methods() -> list[Option]:
    """Return each method-specific option once, with its methods and their defaults in its help."""
    declarations: dict[str, dict[str, Option]] = {}  # by option name, then by method name
    for method in METHODS.values():
        for option in method.options:
            declarations.setdefault(option.name, {})[method.name] = option

    def merge_declarations(option_by_method: dict[str, Option]) -> Option:
        options = list(option_by_method.values())
        choices = tuple(dict.fromkeys(choice for option in options for choice in option.choices))
        defaults_text = "; ".join(
            method_name if option.default is None else f"{method_name}: {option.default_text}"
            for method_name, option in option_by_method.items()
        )
        help_text = f"{options[0].help}  [{defaults_text}]"
        return replace(options[0], default=None, choices=choices, help=help_text)

    return [merge_declarations(option_by_method) for option_by_method in declarations.values()]
