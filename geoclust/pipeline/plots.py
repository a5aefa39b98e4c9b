"""Charts that take a result or a fitted estimator."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geoclust.errors import GeoclustError
from geoclust.export.figures import charts
from geoclust.export.legend import assign_region_colors
from geoclust.methods.agglomerative.estimator import SpatialAgglomerative
from geoclust.methods.base import Regionalizer
from geoclust.methods.soft.som import GeoSOM
from geoclust.methods.trees import TreeRegionalizer
from geoclust.pipeline.result import Result
from geoclust.results.tables import get_column_by_region_number


def plot_dendrogram(fitted: Result | Regionalizer, ax: Axes | None = None) -> Figure:
    """Draw the splits of a tree or hierarchical method, in their order.

    Parameters
    ----------
    fitted : Result or estimator
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure, which also shows each split's height.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> diets = pandas.read_csv("data/protein.csv", index_col="Country")
    >>> geoclust.plot_dendrogram(geoclust.DivclusT(4).fit(diets)).savefig("diets.png")
    """
    if isinstance(fitted, Result):
        return charts.plot_tree(fitted.tree, get_column_by_region_number(fitted.data, "color"), ax)
    tree = fitted.tree_ if isinstance(fitted, TreeRegionalizer | SpatialAgglomerative) else None
    colors = assign_region_colors(tree.k if tree else 0, None)
    return charts.plot_tree(tree, dict(enumerate(colors, 1)), ax)


def plot_som(fitted: Result | GeoSOM) -> Figure:
    """Draw a GeoSOM's neurons: their regions, the U-matrix, and a plane for each column.

    Parameters
    ----------
    fitted : Result or GeoSOM
        A result from `load` is not accepted, because neurons are not stored.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> result = geoclust.regionalize("data/jacksboro.gpkg", "elev_mean,relief", 3, "som")
    >>> geoclust.plot_som(result).savefig("neurons.png")
    """
    model = fitted.model if isinstance(fitted, Result) else fitted
    if not isinstance(model, GeoSOM):
        raise GeoclustError("som_required")
    if isinstance(fitted, Result):
        return charts.plot_som_planes(model, list(fitted.regions["color"]))
    return charts.plot_som_planes(model, assign_region_colors(len(model.centers_), None))
