# Generated from geoclust/options and the docstrings by: python -m tools.generate

from collections.abc import Iterable, Mapping
from typing import Literal

import pandas as pd
from libpysal.graph import Graph
from numpy.typing import ArrayLike
from pyproj import CRS

from geoclust.type_aliases import FilePath, GraphObject, Names, Rasters, Source, Table
from geoclust.errors import GeoclustError as GeoclustError
from geoclust.errors import GeoclustWarning as GeoclustWarning
from geoclust.evaluation.cliques import recover_cliques as recover_cliques
from geoclust.methods.agglomerative.estimator import SpatialAgglomerative as SpatialAgglomerative
from geoclust.methods.districts import Districts as Districts
from geoclust.methods.divisive.estimator import CDivclusT as CDivclusT
from geoclust.methods.divisive.estimator import DivclusT as DivclusT
from geoclust.methods.kmeans import RegionalKMeans as RegionalKMeans
from geoclust.methods.ruletree.estimator import RegionalRuleTree as RegionalRuleTree
from geoclust.methods.skater import Skater as Skater
from geoclust.methods.soft.fuzzy import SpatialFuzzyCMeans as SpatialFuzzyCMeans
from geoclust.methods.soft.mixture import SpatialGaussianMixture as SpatialGaussianMixture
from geoclust.methods.soft.overlapping import SpatialOverlappingKMeans as SpatialOverlappingKMeans
from geoclust.methods.soft.som import GeoSOM as GeoSOM
from geoclust.pipeline.compare import Comparison as Comparison
from geoclust.pipeline.inspection import Inspection as Inspection
from geoclust.pipeline.plots import plot_dendrogram as plot_dendrogram
from geoclust.pipeline.plots import plot_som as plot_som
from geoclust.pipeline.result import Result as Result
from geoclust.pipeline.result import load as load

__version__: str
__all__ = [
    'CDivclusT',
    'Comparison',
    'Districts',
    'DivclusT',
    'GeoSOM',
    'GeoclustError',
    'GeoclustWarning',
    'Inspection',
    'RegionalKMeans',
    'RegionalRuleTree',
    'Result',
    'Skater',
    'SpatialAgglomerative',
    'SpatialFuzzyCMeans',
    'SpatialGaussianMixture',
    'SpatialOverlappingKMeans',
    'apply',
    'compare',
    'inspect',
    'load',
    'neighbors',
    'plot_dendrogram',
    'plot_som',
    'recover_cliques',
    'regionalize',
    'score',
]

def regionalize(
    source: Source,
    columns: Names | None = None,
    k: int | str | Iterable[int] | None = None,
    method: Literal['cdivclust', 'divclust', 'ruletree', 'kmeans', 'districts', 'hierarchical', 'skater', 'fuzzy', 'mixture', 'som', 'overlapping'] = 'cdivclust',
    *,
    alpha: float | Literal['auto', 'endpoints'] | None = None,
    min_size: float | Literal['auto'] | Mapping[str, float] | None = None,
    smooth: int | Literal['auto'] | None = None,
    compactness: float | Literal['auto'] | None = None,
    effort: float | None = None,
    max_size: float | Mapping[str, float] | None = None,
    balance: float | str | Mapping[str, float | str] | None = None,
    linkage: Literal['ward', 'single', 'complete', 'average', 'centroid'] | None = None,
    fuzziness: float | Literal['auto'] | None = None,
    spatial_weight: float | Literal['auto'] | None = None,
    n_init: int | None = None,
    max_iter: int | Literal['auto'] | None = None,
    tol: float | None = None,
    covariance_type: Literal['full', 'tied', 'diag', 'spherical'] | None = None,
    hard: bool | None = None,
    reg_covar: float | None = None,
    grid: str | int | tuple[int, int] | None = None,
    geo_tolerance: int | None = None,
    max_overlap: int | None = None,
    blend: Literal['mean', 'sum'] | None = None,
    layer: str | None = None,
    id: str | None = None,
    join: Source | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: Literal['.', ','] | None = None,
    raster: Rasters | None = None,
    cell_size: float | None = None,
    mask: Source | None = None,
    x: str | None = None,
    y: str | None = None,
    crs: str | int | CRS | None = None,
    graph: FilePath | GraphObject = 'auto',
    tolerance: float = 0.0,
    downstream: str | None = None,
    network: Source | None = None,
    barriers: Source | None = None,
    bridges: Source | None = None,
    islands: Literal['separate', 'link', 'drop'] = 'separate',
    missing: Literal['error', 'drop', 'impute'] = 'error',
    nodata: float | Iterable[float] | Literal['none'] | None = None,
    weight: str | None = None,
    size: Names | None = None,
    series: Mapping[str, Names] | Names | None = None,
    scale: Literal['zscore', 'range', 'robust', 'none'] = 'zscore',
    transform: Mapping[str, Literal['log', 'log1p', 'rank', 'share']] | Names | None = None,
    column_weights: Mapping[str, float] | Names | None = None,
    categorical: Names | None = None,
    ordered: Mapping[str, Names] | Names | None = None,
    numeric: Names | None = None,
    describe: Names | None = None,
    jobs: int | None = None,
    progress: bool = True,
    contiguous: bool = False,
    within: str | None = None,
    start: str | None = None,
    max_moved: float | str | None = None,
    fixed: str | None = None,
    together: str | None = None,
    dissimilarity: FilePath | Table | None = None,
    seed: int = 0,
    stability: int = 0,
    scheduler: str | None = None,
) -> Result:
    """Group the units of a frame or a file into k regions.

    Each method-specific option lists, in brackets, the methods that accept it and their defaults.

    Parameters
    ----------
    source : path or DataFrame
        The units with their columns: a layer's file, a GeoDataFrame, a raster or a plain
        table.
    columns : str or list of str, optional
        Columns to cluster on: an exact name, or a comma-separated list of names or globs
        (frac_*).
    k : int or str or Iterable[int], optional
        Number of regions, a range to search (3:12), auto for 2:15, or max for as many as
        min_size allows.
    method : {'cdivclust', 'divclust', 'ruletree', 'kmeans', 'districts', 'hierarchical', 'skater', 'fuzzy', 'mixture', 'som', 'overlapping'}, default 'cdivclust'
        Clustering method.
    alpha : float or {'auto', 'endpoints'}, optional
        Weight of likeness (1) against keeping neighbours together (0). auto and endpoints
        are two ways to choose it from the data.  [cdivclust: auto]
    min_size : float or {'auto'} or Mapping[str, float], optional
        Least size of a region, in units unless size is given. auto is a fifth of the mean
        size and weight, lowered if k needs it; 0 is no floor.  [cdivclust: auto; divclust;
        ruletree: auto; kmeans: auto; districts; skater]
    smooth : int or {'auto'}, optional
        How many times values are averaged over neighbours before the rules ask about them.
        More gives fewer pieces; 0 asks about each unit's own values only.  [cdivclust: 0;
        ruletree: auto]
    compactness : float or {'auto'}, optional
        Price of a longer border: 0 lets regions grow arms or scatter. auto grows with the
        number of units in a region.  [ruletree: auto; kmeans: auto]
    effort : float, optional
        How long to search; time grows in proportion.  [ruletree: 1; kmeans: 1; districts:
        1]
    max_size : float or Mapping[str, float], optional
        Greatest size of a region, in units unless size is given.  [kmeans; districts]
    balance : float or str or Mapping[str, float or str], optional
        5% or 0.05 keeps every region within 5% of the mean size.  [kmeans; districts]
    linkage : {'ward', 'single', 'complete', 'average', 'centroid'}, optional
        How unlike two clusters are.  [hierarchical: ward]
    fuzziness : float or {'auto'}, optional
        How soft the memberships are. auto is 1.5, lowered if the regions would blur into
        one.  [fuzzy: auto]
    spatial_weight : float or {'auto'}, optional
        How strongly neighbours pull on a unit; 0 gives the non-spatial method.  [fuzzy: 2;
        mixture: auto; overlapping: 0.3]
    n_init : int, optional
        Starts, of which the best is kept.  [fuzzy: 4; mixture: 4; som: 1; overlapping: 4]
    max_iter : int or {'auto'}, optional
        Most iterations of a start; for GeoSOM, its epochs.  [fuzzy: 300; mixture: 300; som:
        auto; overlapping: 300]
    tol : float, optional
        Stop when an iteration gains less than this share.  [fuzzy: 1e-07; mixture: 0.0001;
        overlapping: 1e-06]
    covariance_type : {'full', 'tied', 'diag', 'spherical'}, optional
        The shapes that clusters may take.  [mixture: full]
    hard : bool, optional
        Put each unit wholly in one cluster while fitting.  [mixture: False]
    reg_covar : float, optional
        Added to every variance, to keep clusters open.  [mixture: 1e-06]
    grid : str or int or tuple[int, int], optional
        Rows and columns of neurons, as 8x6.  [som: auto]
    geo_tolerance : int, optional
        Grid steps that a unit's neuron may lie from the one nearest to it on the map.
        [som: 1]
    max_overlap : int, optional
        Most regions that a unit may belong to.  [overlapping]
    blend : {'mean', 'sum'}, optional
        Whether a unit in several regions is like their mean, or like their sum, as where
        two sources pollute.  [overlapping: mean]
    layer : str, optional
        Layer or NetCDF variable to read, where the file has several.
    id : str, optional
        Column that identifies the units, for joins, neighbour files, messages and tooltips.
    join : path or DataFrame, optional
        CSV or xlsx table whose columns are joined to the units by id.
    sheet : str, optional
        Sheet of the workbook to read, where several could be meant.
    encoding : str, optional
        Encoding of a CSV table that is not UTF-8, or of a shapefile, such as cp1252.
    decimal : {'.', ','}, optional
        Decimal mark of numbers in text, where values such as 1,234 leave it open.
    raster : dict of paths, optional
        A raster to take columns from, as elev=dem.tif. Cells and points get the column
        elev. Polygons get elev_mean, _sd, _min, _max, _range and _sum, or for classes _main
        and _share_LEVEL.
    cell_size : float, optional
        Coarsen a raster input to cells of this many metres.
    mask : path or DataFrame, optional
        Polygon layer outside which units get no region.
    x : str, optional
        Column with the longitude or easting, to make a table's rows points.
    y : str, optional
        Column with the latitude or northing.
    crs : str or int or CRS, optional
        CRS of x and y, or of a layer or raster that has none, such as EPSG:32616; none for
        map units. Columns called longitude and latitude need none.
    graph : str or path or libpysal Graph or W or sparse matrix, default 'auto'
        Neighbours: queen (any contact), rook (a shared border), delaunay, knn:N, flow
        (along the river), none, or a GAL or GWT file. auto is queen for polygons, rook for
        cells and districts, and delaunay for points.
    tolerance : float, default 0.0
        Polygons up to this many metres apart count as touching.
    downstream : str, optional
        Column with the id of each unit's downstream unit; 0, -1, -9999 or empty at outlets.
    network : path or DataFrame, optional
        Table of junctions or reaches that lie between the units. It needs the downstream
        column too. Such tables in the input's own file are found without this option.
    barriers : path or DataFrame, optional
        Lines, such as a river or a motorway, that cut the links which they cross.
    bridges : path or DataFrame, optional
        Lines, such as a ferry, that link the units at their two ends.
    islands : {'separate', 'link', 'drop'}, default 'separate'
        Units cut off from the rest: leave them separate, link them by the shortest gaps, or
        drop all but the largest component.
    missing : {'error', 'drop', 'impute'}, default 'error'
        Missing or infinite values: stop, leave those units without a region, or impute from
        their neighbours.
    nodata : float or Iterable[float] or {'none'}, optional
        Codes that stand for a missing value, such as -9999; none if every value is real.
    weight : str, optional
        Column that weights the units, or area.
    size : str or list of str, optional
        How a region's size is measured: the sum of a column, or area in km2. By default it
        is the number of units. With several, min_size, max_size and balance may go by
        column.
    series : Mapping[str, str or list of str] or str or list of str, optional
        Columns that are one curve, as flow=q*. They are scaled together and count as one
        column.
    scale : {'zscore', 'range', 'robust', 'none'}, default 'zscore'
        How numeric columns are made comparable.
    transform : Mapping[str, {'log', 'log1p', 'rank', 'share'}] or str or list of str, optional
        Transform before scaling, as COLUMN=log or just log for every numeric column. Rules
        stay in raw units. For a series, share keeps only its shape.
    column_weights : Mapping[str, float] or str or list of str, optional
        COLUMN=2 makes a column count as much as two.
    categorical : str or list of str, optional
        Columns or rasters whose numbers are codes for categories, or whose text codes are
        case-sensitive.
    ordered : Mapping[str, str or list of str] or str or list of str, optional
        Categories with an order, as COLUMN=low,medium,high.
    numeric : str or list of str, optional
        Text columns, or rasters with a color table, to read as numbers.
    describe : str or list of str, optional
        Columns to profile by region without clustering on them, such as gauged flow.
    jobs : int, optional
        Threads to use. By default, and at 0 or -1, every core.
    progress : bool, default True
        Show progress on standard error.
    contiguous : bool, default False
        Make every region one piece, by moving units. A region that is whole loses none.
    within : str, optional
        Column whose changes no region may cross, such as a divide.
    start : str, optional
        Column with the zoning in force. Regions keep their numbers and names, and as few
        units move as the other conditions need. For districts and kmeans.
    max_moved : float or str, optional
        Share of the units that may leave their region in start, for better regions: 10% or
        0.1. By default, as few as the other conditions need.
    fixed : str, optional
        Column with a region's number or name for the units that must be in it, such as
        depots. For districts and kmeans.
    together : str, optional
        Column whose equal values stay in one region, such as a municipality.
    dissimilarity : str or path or Table, optional
        Your own distances between the units: a square table with their ids along both
        sides. Columns then serve only for rules and profiles.
    seed : int, default 0
        Seed of the methods that draw random numbers.
    stability : int, default 0
        Refits on perturbed data, which give each unit a confidence; 100 is plenty.
    scheduler : str, optional
        Address of a Dask scheduler that runs the many fits.

    Returns
    -------
    Result
        The regions with their rules or descriptions, and methods to export and plot them.

    Examples
    --------
    >>> result = geoclust.regionalize("data/jacksboro.gpkg", ["elev_mean", "relief"], k=3)
    >>> result.rules[1]
    'elev_mean > 410 and relief <= 474'
    >>> connected = geoclust.regionalize("data/jacksboro.gpkg", "elev_*", 4, "kmeans", min_size=20)
    >>> connected.scores["pieces"]
    4
    """

def neighbors(
    frame: Source,
    rule: FilePath = 'auto',
    tolerance: float = 0.0,
    *,
    layer: str | None = None,
    id: str | None = None,
    join: Source | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: Literal['.', ','] | None = None,
    raster: Rasters | None = None,
    cell_size: float | None = None,
    mask: Source | None = None,
    x: str | None = None,
    y: str | None = None,
    crs: str | int | CRS | None = None,
    downstream: str | None = None,
    network: Source | None = None,
    barriers: Source | None = None,
    bridges: Source | None = None,
    categorical: Names | None = None,
    nodata: float | Iterable[float] | Literal['none'] | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> 'Graph':
    """Build the adjacency graph of a frame's or a file's units.

    Parameters
    ----------
    frame : path or DataFrame
        The units with their columns: a layer's file, a GeoDataFrame, a raster or a plain
        table.
    rule : str or path, default 'auto'
        "queen", "rook", "delaunay", "knn:N", "flow", or a GAL or GWT file. "auto" is queen for
        polygons, rook for cells and delaunay for points.
    tolerance : float, default 0.0
        Polygons up to this many metres apart count as touching.
    layer : str, optional
        Layer or NetCDF variable to read, where the file has several.
    id : str, optional
        Column that identifies the units, for joins, neighbour files, messages and tooltips.
    join : path or DataFrame, optional
        CSV or xlsx table whose columns are joined to the units by id.
    sheet : str, optional
        Sheet of the workbook to read, where several could be meant.
    encoding : str, optional
        Encoding of a CSV table that is not UTF-8, or of a shapefile, such as cp1252.
    decimal : {'.', ','}, optional
        Decimal mark of numbers in text, where values such as 1,234 leave it open.
    raster : dict of paths, optional
        A raster to take columns from, as elev=dem.tif. Cells and points get the column
        elev. Polygons get elev_mean, _sd, _min, _max, _range and _sum, or for classes _main
        and _share_LEVEL.
    cell_size : float, optional
        Coarsen a raster input to cells of this many metres.
    mask : path or DataFrame, optional
        Polygon layer outside which units get no region.
    x : str, optional
        Column with the longitude or easting, to make a table's rows points.
    y : str, optional
        Column with the latitude or northing.
    crs : str or int or CRS, optional
        CRS of x and y, or of a layer or raster that has none, such as EPSG:32616; none for
        map units. Columns called longitude and latitude need none.
    downstream : str, optional
        Column with the id of each unit's downstream unit; 0, -1, -9999 or empty at outlets.
    network : path or DataFrame, optional
        Table of junctions or reaches that lie between the units. It needs the downstream
        column too. Such tables in the input's own file are found without this option.
    barriers : path or DataFrame, optional
        Lines, such as a river or a motorway, that cut the links which they cross.
    bridges : path or DataFrame, optional
        Lines, such as a ferry, that link the units at their two ends.
    categorical : str or list of str, optional
        Columns or rasters whose numbers are codes for categories, or whose text codes are
        case-sensitive.
    nodata : float or Iterable[float] or {'none'}, optional
        Codes that stand for a missing value, such as -9999; none if every value is real.
    jobs : int, optional
        Threads to use. By default, and at 0 or -1, every core.
    progress : bool, default True
        Show progress on standard error.

    Returns
    -------
    libpysal.graph.Graph
        On the frame's index.

    Examples
    --------
    >>> geoclust.neighbors("data/jacksboro.gpkg").n_edges // 2
    375
    """

def compare(
    source: Source,
    columns: Names | None = None,
    k: int | str | Iterable[int] = 'auto',
    methods: Names | None = None,
    vary: Mapping[str, Iterable[object]] | Names | None = None,
    *,
    alpha: float | Literal['auto', 'endpoints'] | None = None,
    min_size: float | Literal['auto'] | Mapping[str, float] | None = None,
    smooth: int | Literal['auto'] | None = None,
    compactness: float | Literal['auto'] | None = None,
    effort: float | None = None,
    max_size: float | Mapping[str, float] | None = None,
    balance: float | str | Mapping[str, float | str] | None = None,
    linkage: Literal['ward', 'single', 'complete', 'average', 'centroid'] | None = None,
    fuzziness: float | Literal['auto'] | None = None,
    spatial_weight: float | Literal['auto'] | None = None,
    n_init: int | None = None,
    max_iter: int | Literal['auto'] | None = None,
    tol: float | None = None,
    covariance_type: Literal['full', 'tied', 'diag', 'spherical'] | None = None,
    hard: bool | None = None,
    reg_covar: float | None = None,
    grid: str | int | tuple[int, int] | None = None,
    geo_tolerance: int | None = None,
    max_overlap: int | None = None,
    blend: Literal['mean', 'sum'] | None = None,
    layer: str | None = None,
    id: str | None = None,
    join: Source | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: Literal['.', ','] | None = None,
    raster: Rasters | None = None,
    cell_size: float | None = None,
    mask: Source | None = None,
    x: str | None = None,
    y: str | None = None,
    crs: str | int | CRS | None = None,
    graph: FilePath | GraphObject = 'auto',
    tolerance: float = 0.0,
    downstream: str | None = None,
    network: Source | None = None,
    barriers: Source | None = None,
    bridges: Source | None = None,
    islands: Literal['separate', 'link', 'drop'] = 'separate',
    missing: Literal['error', 'drop', 'impute'] = 'error',
    nodata: float | Iterable[float] | Literal['none'] | None = None,
    weight: str | None = None,
    size: Names | None = None,
    series: Mapping[str, Names] | Names | None = None,
    scale: Literal['zscore', 'range', 'robust', 'none'] = 'zscore',
    transform: Mapping[str, Literal['log', 'log1p', 'rank', 'share']] | Names | None = None,
    column_weights: Mapping[str, float] | Names | None = None,
    categorical: Names | None = None,
    ordered: Mapping[str, Names] | Names | None = None,
    numeric: Names | None = None,
    describe: Names | None = None,
    jobs: int | None = None,
    progress: bool = True,
    contiguous: bool = False,
    within: str | None = None,
    start: str | None = None,
    max_moved: float | str | None = None,
    fixed: str | None = None,
    together: str | None = None,
    dissimilarity: FilePath | Table | None = None,
    seed: int = 0,
    scheduler: str | None = None,
) -> Comparison:
    """Fit several methods and settings at each k.

    Every fit equals a `regionalize` with the same options. A method-specific option, passed as a
    keyword or in `vary`, applies to the methods that declare it.

    Parameters
    ----------
    source : path or DataFrame
        The units with their columns: a layer's file, a GeoDataFrame, a raster or a plain
        table.
    columns : str or list of str, optional
        Columns to cluster on: an exact name, or a comma-separated list of names or globs
        (frac_*).
    k : int or str or Iterable[int], default 'auto'
        Number of regions, a range to search (3:12), auto for 2:15, or max for as many as
        min_size allows.
    methods : str or list of str, optional
        Methods to compare, comma-separated, or all.
    vary : Mapping[str, Iterable[object]] or str or list of str, optional
        Values of a method's option to compare, as alpha=0.1,0.5.
    alpha : float or {'auto', 'endpoints'}, optional
        Weight of likeness (1) against keeping neighbours together (0). auto and endpoints
        are two ways to choose it from the data.  [cdivclust: auto]
    min_size : float or {'auto'} or Mapping[str, float], optional
        Least size of a region, in units unless size is given. auto is a fifth of the mean
        size and weight, lowered if k needs it; 0 is no floor.  [cdivclust: auto; divclust;
        ruletree: auto; kmeans: auto; districts; skater]
    smooth : int or {'auto'}, optional
        How many times values are averaged over neighbours before the rules ask about them.
        More gives fewer pieces; 0 asks about each unit's own values only.  [cdivclust: 0;
        ruletree: auto]
    compactness : float or {'auto'}, optional
        Price of a longer border: 0 lets regions grow arms or scatter. auto grows with the
        number of units in a region.  [ruletree: auto; kmeans: auto]
    effort : float, optional
        How long to search; time grows in proportion.  [ruletree: 1; kmeans: 1; districts:
        1]
    max_size : float or Mapping[str, float], optional
        Greatest size of a region, in units unless size is given.  [kmeans; districts]
    balance : float or str or Mapping[str, float or str], optional
        5% or 0.05 keeps every region within 5% of the mean size.  [kmeans; districts]
    linkage : {'ward', 'single', 'complete', 'average', 'centroid'}, optional
        How unlike two clusters are.  [hierarchical: ward]
    fuzziness : float or {'auto'}, optional
        How soft the memberships are. auto is 1.5, lowered if the regions would blur into
        one.  [fuzzy: auto]
    spatial_weight : float or {'auto'}, optional
        How strongly neighbours pull on a unit; 0 gives the non-spatial method.  [fuzzy: 2;
        mixture: auto; overlapping: 0.3]
    n_init : int, optional
        Starts, of which the best is kept.  [fuzzy: 4; mixture: 4; som: 1; overlapping: 4]
    max_iter : int or {'auto'}, optional
        Most iterations of a start; for GeoSOM, its epochs.  [fuzzy: 300; mixture: 300; som:
        auto; overlapping: 300]
    tol : float, optional
        Stop when an iteration gains less than this share.  [fuzzy: 1e-07; mixture: 0.0001;
        overlapping: 1e-06]
    covariance_type : {'full', 'tied', 'diag', 'spherical'}, optional
        The shapes that clusters may take.  [mixture: full]
    hard : bool, optional
        Put each unit wholly in one cluster while fitting.  [mixture: False]
    reg_covar : float, optional
        Added to every variance, to keep clusters open.  [mixture: 1e-06]
    grid : str or int or tuple[int, int], optional
        Rows and columns of neurons, as 8x6.  [som: auto]
    geo_tolerance : int, optional
        Grid steps that a unit's neuron may lie from the one nearest to it on the map.
        [som: 1]
    max_overlap : int, optional
        Most regions that a unit may belong to.  [overlapping]
    blend : {'mean', 'sum'}, optional
        Whether a unit in several regions is like their mean, or like their sum, as where
        two sources pollute.  [overlapping: mean]
    layer : str, optional
        Layer or NetCDF variable to read, where the file has several.
    id : str, optional
        Column that identifies the units, for joins, neighbour files, messages and tooltips.
    join : path or DataFrame, optional
        CSV or xlsx table whose columns are joined to the units by id.
    sheet : str, optional
        Sheet of the workbook to read, where several could be meant.
    encoding : str, optional
        Encoding of a CSV table that is not UTF-8, or of a shapefile, such as cp1252.
    decimal : {'.', ','}, optional
        Decimal mark of numbers in text, where values such as 1,234 leave it open.
    raster : dict of paths, optional
        A raster to take columns from, as elev=dem.tif. Cells and points get the column
        elev. Polygons get elev_mean, _sd, _min, _max, _range and _sum, or for classes _main
        and _share_LEVEL.
    cell_size : float, optional
        Coarsen a raster input to cells of this many metres.
    mask : path or DataFrame, optional
        Polygon layer outside which units get no region.
    x : str, optional
        Column with the longitude or easting, to make a table's rows points.
    y : str, optional
        Column with the latitude or northing.
    crs : str or int or CRS, optional
        CRS of x and y, or of a layer or raster that has none, such as EPSG:32616; none for
        map units. Columns called longitude and latitude need none.
    graph : str or path or libpysal Graph or W or sparse matrix, default 'auto'
        Neighbours: queen (any contact), rook (a shared border), delaunay, knn:N, flow
        (along the river), none, or a GAL or GWT file. auto is queen for polygons, rook for
        cells and districts, and delaunay for points.
    tolerance : float, default 0.0
        Polygons up to this many metres apart count as touching.
    downstream : str, optional
        Column with the id of each unit's downstream unit; 0, -1, -9999 or empty at outlets.
    network : path or DataFrame, optional
        Table of junctions or reaches that lie between the units. It needs the downstream
        column too. Such tables in the input's own file are found without this option.
    barriers : path or DataFrame, optional
        Lines, such as a river or a motorway, that cut the links which they cross.
    bridges : path or DataFrame, optional
        Lines, such as a ferry, that link the units at their two ends.
    islands : {'separate', 'link', 'drop'}, default 'separate'
        Units cut off from the rest: leave them separate, link them by the shortest gaps, or
        drop all but the largest component.
    missing : {'error', 'drop', 'impute'}, default 'error'
        Missing or infinite values: stop, leave those units without a region, or impute from
        their neighbours.
    nodata : float or Iterable[float] or {'none'}, optional
        Codes that stand for a missing value, such as -9999; none if every value is real.
    weight : str, optional
        Column that weights the units, or area.
    size : str or list of str, optional
        How a region's size is measured: the sum of a column, or area in km2. By default it
        is the number of units. With several, min_size, max_size and balance may go by
        column.
    series : Mapping[str, str or list of str] or str or list of str, optional
        Columns that are one curve, as flow=q*. They are scaled together and count as one
        column.
    scale : {'zscore', 'range', 'robust', 'none'}, default 'zscore'
        How numeric columns are made comparable.
    transform : Mapping[str, {'log', 'log1p', 'rank', 'share'}] or str or list of str, optional
        Transform before scaling, as COLUMN=log or just log for every numeric column. Rules
        stay in raw units. For a series, share keeps only its shape.
    column_weights : Mapping[str, float] or str or list of str, optional
        COLUMN=2 makes a column count as much as two.
    categorical : str or list of str, optional
        Columns or rasters whose numbers are codes for categories, or whose text codes are
        case-sensitive.
    ordered : Mapping[str, str or list of str] or str or list of str, optional
        Categories with an order, as COLUMN=low,medium,high.
    numeric : str or list of str, optional
        Text columns, or rasters with a color table, to read as numbers.
    describe : str or list of str, optional
        Columns to profile by region without clustering on them, such as gauged flow.
    jobs : int, optional
        Threads to use. By default, and at 0 or -1, every core.
    progress : bool, default True
        Show progress on standard error.
    contiguous : bool, default False
        Make every region one piece, by moving units. A region that is whole loses none.
    within : str, optional
        Column whose changes no region may cross, such as a divide.
    start : str, optional
        Column with the zoning in force. Regions keep their numbers and names, and as few
        units move as the other conditions need. For districts and kmeans.
    max_moved : float or str, optional
        Share of the units that may leave their region in start, for better regions: 10% or
        0.1. By default, as few as the other conditions need.
    fixed : str, optional
        Column with a region's number or name for the units that must be in it, such as
        depots. For districts and kmeans.
    together : str, optional
        Column whose equal values stay in one region, such as a municipality.
    dissimilarity : str or path or Table, optional
        Your own distances between the units: a square table with their ids along both
        sides. Columns then serve only for rules and profiles.
    seed : int, default 0
        Seed of the methods that draw random numbers.
    scheduler : str, optional
        Address of a Dask scheduler that runs the many fits.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> vary = {"linkage": ["ward", "average"]}
    >>> comparison = geoclust.compare("data/jacksboro.gpkg", "elev_*", "3:4", "hierarchical", vary)
    >>> comparison.table["setting"].unique().tolist()
    ['hierarchical linkage=ward', 'hierarchical linkage=average']
    """

def score(
    source: Source,
    columns: Names | None = None,
    regions: str | pd.Series | ArrayLike | None = None,
    against: str | pd.Series | ArrayLike | None = None,
    *,
    layer: str | None = None,
    id: str | None = None,
    join: Source | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: Literal['.', ','] | None = None,
    raster: Rasters | None = None,
    cell_size: float | None = None,
    mask: Source | None = None,
    x: str | None = None,
    y: str | None = None,
    crs: str | int | CRS | None = None,
    graph: FilePath | GraphObject = 'auto',
    tolerance: float = 0.0,
    downstream: str | None = None,
    network: Source | None = None,
    barriers: Source | None = None,
    bridges: Source | None = None,
    islands: Literal['separate', 'link', 'drop'] = 'separate',
    missing: Literal['error', 'drop', 'impute'] = 'error',
    nodata: float | Iterable[float] | Literal['none'] | None = None,
    weight: str | None = None,
    size: Names | None = None,
    series: Mapping[str, Names] | Names | None = None,
    scale: Literal['zscore', 'range', 'robust', 'none'] = 'zscore',
    transform: Mapping[str, Literal['log', 'log1p', 'rank', 'share']] | Names | None = None,
    column_weights: Mapping[str, float] | Names | None = None,
    categorical: Names | None = None,
    ordered: Mapping[str, Names] | Names | None = None,
    numeric: Names | None = None,
    describe: Names | None = None,
    jobs: int | None = None,
    progress: bool = True,
    min_size: float | Mapping[str, float] | None = None,
    max_size: float | Mapping[str, float] | None = None,
    balance: float | str | Mapping[str, float | str] | None = None,
) -> Result:
    """Evaluate an existing partition.

    With `min_size`, `max_size` or `balance`, the result says which regions meet them.

    Parameters
    ----------
    source : path or DataFrame
        The units with their columns: a layer's file, a GeoDataFrame, a raster or a plain
        table.
    columns : str or list of str, optional
        Columns to cluster on: an exact name, or a comma-separated list of names or globs
        (frac_*).
    regions : str or Series or array
        The partition: a column, a Series on the units' index or ids, or an array in their order.
        Zones that are numbered 1 to k keep their numbers. Others are numbered by size, and named
        after their value. A negative integer, such as -9999, means no zone.
    against : str or Series or array, optional
        A second partition. Each region is matched with one of its zones; `units` gains `against`
        and `changed`, and the result has `cross_table` and the score `adjusted_rand`.
    layer : str, optional
        Layer or NetCDF variable to read, where the file has several.
    id : str, optional
        Column that identifies the units, for joins, neighbour files, messages and tooltips.
    join : path or DataFrame, optional
        CSV or xlsx table whose columns are joined to the units by id.
    sheet : str, optional
        Sheet of the workbook to read, where several could be meant.
    encoding : str, optional
        Encoding of a CSV table that is not UTF-8, or of a shapefile, such as cp1252.
    decimal : {'.', ','}, optional
        Decimal mark of numbers in text, where values such as 1,234 leave it open.
    raster : dict of paths, optional
        A raster to take columns from, as elev=dem.tif. Cells and points get the column
        elev. Polygons get elev_mean, _sd, _min, _max, _range and _sum, or for classes _main
        and _share_LEVEL.
    cell_size : float, optional
        Coarsen a raster input to cells of this many metres.
    mask : path or DataFrame, optional
        Polygon layer outside which units get no region.
    x : str, optional
        Column with the longitude or easting, to make a table's rows points.
    y : str, optional
        Column with the latitude or northing.
    crs : str or int or CRS, optional
        CRS of x and y, or of a layer or raster that has none, such as EPSG:32616; none for
        map units. Columns called longitude and latitude need none.
    graph : str or path or libpysal Graph or W or sparse matrix, default 'auto'
        Neighbours: queen (any contact), rook (a shared border), delaunay, knn:N, flow
        (along the river), none, or a GAL or GWT file. auto is queen for polygons, rook for
        cells and districts, and delaunay for points.
    tolerance : float, default 0.0
        Polygons up to this many metres apart count as touching.
    downstream : str, optional
        Column with the id of each unit's downstream unit; 0, -1, -9999 or empty at outlets.
    network : path or DataFrame, optional
        Table of junctions or reaches that lie between the units. It needs the downstream
        column too. Such tables in the input's own file are found without this option.
    barriers : path or DataFrame, optional
        Lines, such as a river or a motorway, that cut the links which they cross.
    bridges : path or DataFrame, optional
        Lines, such as a ferry, that link the units at their two ends.
    islands : {'separate', 'link', 'drop'}, default 'separate'
        Units cut off from the rest: leave them separate, link them by the shortest gaps, or
        drop all but the largest component.
    missing : {'error', 'drop', 'impute'}, default 'error'
        Missing or infinite values: stop, leave those units without a region, or impute from
        their neighbours.
    nodata : float or Iterable[float] or {'none'}, optional
        Codes that stand for a missing value, such as -9999; none if every value is real.
    weight : str, optional
        Column that weights the units, or area.
    size : str or list of str, optional
        How a region's size is measured: the sum of a column, or area in km2. By default it
        is the number of units. With several, min_size, max_size and balance may go by
        column.
    series : Mapping[str, str or list of str] or str or list of str, optional
        Columns that are one curve, as flow=q*. They are scaled together and count as one
        column.
    scale : {'zscore', 'range', 'robust', 'none'}, default 'zscore'
        How numeric columns are made comparable.
    transform : Mapping[str, {'log', 'log1p', 'rank', 'share'}] or str or list of str, optional
        Transform before scaling, as COLUMN=log or just log for every numeric column. Rules
        stay in raw units. For a series, share keeps only its shape.
    column_weights : Mapping[str, float] or str or list of str, optional
        COLUMN=2 makes a column count as much as two.
    categorical : str or list of str, optional
        Columns or rasters whose numbers are codes for categories, or whose text codes are
        case-sensitive.
    ordered : Mapping[str, str or list of str] or str or list of str, optional
        Categories with an order, as COLUMN=low,medium,high.
    numeric : str or list of str, optional
        Text columns, or rasters with a color table, to read as numbers.
    describe : str or list of str, optional
        Columns to profile by region without clustering on them, such as gauged flow.
    jobs : int, optional
        Threads to use. By default, and at 0 or -1, every core.
    progress : bool, default True
        Show progress on standard error.
    min_size : float or Mapping[str, float], optional
        Least size of a region, in units unless size is given.
    max_size : float or Mapping[str, float], optional
        Greatest size of a region, in units unless size is given.
    balance : float or str or Mapping[str, float or str], optional
        5% or 0.05 keeps every region within 5% of the mean size.

    Returns
    -------
    Result
        With the same scores, profiles and exports as regions that geoclust made.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")
    >>> result = geoclust.score(basins, ["relief", "slope_deg"], basins["elev_mean"] > 500)
    >>> round(result.scores["explained"], 2)
    0.37
    """

def apply(
    result: Result | FilePath,
    source: Source,
    *,
    by: Literal['rules', 'place', 'likeness'] | None = None,
    layer: str | None = None,
    id: str | None = None,
    join: Source | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: Literal['.', ','] | None = None,
    raster: Rasters | None = None,
    cell_size: float | None = None,
    mask: Source | None = None,
    x: str | None = None,
    y: str | None = None,
    crs: str | int | CRS | None = None,
    graph: FilePath | GraphObject | None = None,
    tolerance: float | None = None,
    downstream: str | None = None,
    network: Source | None = None,
    barriers: Source | None = None,
    bridges: Source | None = None,
    missing: Literal['error', 'drop', 'impute'] | None = None,
    nodata: float | Iterable[float] | Literal['none'] | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> Result:
    """Assign new units, such as ungauged sites, to the regions of an earlier result.

    Number parsing, missing values and adjacency follow the fit, unless options override them.

    Parameters
    ----------
    result : Result or path
        The result, or the GeoPackage that it was written to.
    source : path or DataFrame
        The units with their columns: a layer's file, a GeoDataFrame, a raster or a plain
        table.
    by : {'rules', 'place', 'likeness'}, optional
        How a new unit gets its region: by the rules, by the place where it lies, or by
        likeness to the regions' means. By default rules for an exact tree, else place, and
        for a plain table likeness.
    layer : str, optional
        Layer or NetCDF variable to read, where the file has several.
    id : str, optional
        Column that identifies the units, for joins, neighbour files, messages and tooltips.
    join : path or DataFrame, optional
        CSV or xlsx table whose columns are joined to the units by id.
    sheet : str, optional
        Sheet of the workbook to read, where several could be meant.
    encoding : str, optional
        Encoding of a CSV table that is not UTF-8, or of a shapefile, such as cp1252.
    decimal : {'.', ','}, optional
        Decimal mark of numbers in text, where values such as 1,234 leave it open.
    raster : dict of paths, optional
        A raster to take columns from, as elev=dem.tif. Cells and points get the column
        elev. Polygons get elev_mean, _sd, _min, _max, _range and _sum, or for classes _main
        and _share_LEVEL.
    cell_size : float, optional
        Coarsen a raster input to cells of this many metres.
    mask : path or DataFrame, optional
        Polygon layer outside which units get no region.
    x : str, optional
        Column with the longitude or easting, to make a table's rows points.
    y : str, optional
        Column with the latitude or northing.
    crs : str or int or CRS, optional
        CRS of x and y, or of a layer or raster that has none, such as EPSG:32616; none for
        map units. Columns called longitude and latitude need none.
    graph : str or path or libpysal Graph or W or sparse matrix, optional
        Neighbours: queen (any contact), rook (a shared border), delaunay, knn:N, flow
        (along the river), none, or a GAL or GWT file. auto is queen for polygons, rook for
        cells and districts, and delaunay for points.
    tolerance : float, optional
        Polygons up to this many metres apart count as touching.
    downstream : str, optional
        Column with the id of each unit's downstream unit; 0, -1, -9999 or empty at outlets.
    network : path or DataFrame, optional
        Table of junctions or reaches that lie between the units. It needs the downstream
        column too. Such tables in the input's own file are found without this option.
    barriers : path or DataFrame, optional
        Lines, such as a river or a motorway, that cut the links which they cross.
    bridges : path or DataFrame, optional
        Lines, such as a ferry, that link the units at their two ends.
    missing : {'error', 'drop', 'impute'}, optional
        Missing or infinite values: stop, leave those units without a region, or impute from
        their neighbours.
    nodata : float or Iterable[float] or {'none'}, optional
        Codes that stand for a missing value, such as -9999; none if every value is real.
    jobs : int, optional
        Threads to use. By default, and at 0 or -1, every core.
    progress : bool, default True
        Show progress on standard error.

    Returns
    -------
    Result
        Regions keep their numbers, names and colors. A unit that meets no rule, or lies in no
        region, gets none. By place, polygons gain `overlap`; by likeness, units gain `distance`.
        By rules and by likeness, `unlike` flags the units that are far from all fitted units.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")
    >>> result = geoclust.regionalize(basins[:100], ["elev_mean", "relief"], 3)
    >>> geoclust.apply(result, basins[100:]).regions["n_units"].tolist()
    [5, 13, 22]
    """

def inspect(
    source: Source,
    *,
    layer: str | None = None,
    id: str | None = None,
    join: Source | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: Literal['.', ','] | None = None,
    raster: Rasters | None = None,
    cell_size: float | None = None,
    mask: Source | None = None,
    x: str | None = None,
    y: str | None = None,
    crs: str | int | CRS | None = None,
    graph: FilePath | GraphObject = 'auto',
    tolerance: float = 0.0,
    downstream: str | None = None,
    network: Source | None = None,
    barriers: Source | None = None,
    bridges: Source | None = None,
    categorical: Names | None = None,
    nodata: float | Iterable[float] | Literal['none'] | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> Inspection:
    """Describe the columns and the adjacency graph of a frame or a file, with any defects.

    Parameters
    ----------
    source : path or DataFrame
        The units with their columns: a layer's file, a GeoDataFrame, a raster or a plain
        table.
    layer : str, optional
        Layer or NetCDF variable to read, where the file has several.
    id : str, optional
        Column that identifies the units, for joins, neighbour files, messages and tooltips.
    join : path or DataFrame, optional
        CSV or xlsx table whose columns are joined to the units by id.
    sheet : str, optional
        Sheet of the workbook to read, where several could be meant.
    encoding : str, optional
        Encoding of a CSV table that is not UTF-8, or of a shapefile, such as cp1252.
    decimal : {'.', ','}, optional
        Decimal mark of numbers in text, where values such as 1,234 leave it open.
    raster : dict of paths, optional
        A raster to take columns from, as elev=dem.tif. Cells and points get the column
        elev. Polygons get elev_mean, _sd, _min, _max, _range and _sum, or for classes _main
        and _share_LEVEL.
    cell_size : float, optional
        Coarsen a raster input to cells of this many metres.
    mask : path or DataFrame, optional
        Polygon layer outside which units get no region.
    x : str, optional
        Column with the longitude or easting, to make a table's rows points.
    y : str, optional
        Column with the latitude or northing.
    crs : str or int or CRS, optional
        CRS of x and y, or of a layer or raster that has none, such as EPSG:32616; none for
        map units. Columns called longitude and latitude need none.
    graph : str or path or libpysal Graph or W or sparse matrix, default 'auto'
        Neighbours: queen (any contact), rook (a shared border), delaunay, knn:N, flow
        (along the river), none, or a GAL or GWT file. auto is queen for polygons, rook for
        cells and districts, and delaunay for points.
    tolerance : float, default 0.0
        Polygons up to this many metres apart count as touching.
    downstream : str, optional
        Column with the id of each unit's downstream unit; 0, -1, -9999 or empty at outlets.
    network : path or DataFrame, optional
        Table of junctions or reaches that lie between the units. It needs the downstream
        column too. Such tables in the input's own file are found without this option.
    barriers : path or DataFrame, optional
        Lines, such as a river or a motorway, that cut the links which they cross.
    bridges : path or DataFrame, optional
        Lines, such as a ferry, that link the units at their two ends.
    categorical : str or list of str, optional
        Columns or rasters whose numbers are codes for categories, or whose text codes are
        case-sensitive.
    nodata : float or Iterable[float] or {'none'}, optional
        Codes that stand for a missing value, such as -9999; none if every value is real.
    jobs : int, optional
        Threads to use. By default, and at 0 or -1, every core.
    progress : bool, default True
        Show progress on standard error.

    Returns
    -------
    Inspection

    Examples
    --------
    >>> geoclust.inspect("data/jacksboro.gpkg").component_sizes
    [140]
    """
