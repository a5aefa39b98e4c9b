"""The declarations of the options that are not specific to one method.

Validation, settings, signatures, the command line, the QGIS dialogs and the reference page all read
them. This module imports no heavy library.
"""

from dataclasses import replace

from geoclust.options.methods import MAX_MOVED, METHODS
from geoclust.options.option import Option

# fmt: off
SOURCE = Option("source", "source",
    "The units with their columns: a layer's file, a GeoDataFrame, a raster or a plain table.",
    python_type="Source")
COLUMNS = Option("columns", "columns",
    "Columns to cluster on: an exact name, or a comma-separated list of names or globs (frac_*).",
    label="Fields to cluster on")
K = Option("k", "integer",
    "Number of regions, a range to search (3:12), auto for 2:15, or max for as "
    "many as min_size allows.", minimum=1, label="Number of regions",
    python_type="int | str | Iterable[int]")

READ_OPTIONS = (
    Option("layer", "text", "Layer or NetCDF variable to read, where the file has several."),
    Option("id", "column",
        "Column that identifies the units, for joins, neighbour files, messages and tooltips.",
        label="Id field"),
    Option("join", "source", "CSV or xlsx table whose columns are joined to the units by id.",
        python_type="Source"),
    Option("sheet", "text", "Sheet of the workbook to read, where several could be meant."),
    Option("encoding", "text",
        "Encoding of a CSV table that is not UTF-8, or of a shapefile, such as cp1252."),
    Option("decimal", "choice",
        "Decimal mark of numbers in text, where values such as 1,234 leave it open.",
        choices=(".", ","), advanced=True),
    Option("raster", "pairs",
        "A raster to take columns from, as elev=dem.tif. Cells and points get the column elev. "
        "Polygons get elev_mean, _sd, _min, _max, _range and _sum, or for classes _main and "
        "_share_LEVEL.",
        python_type="Rasters"),
    Option("cell_size", "number", "Coarsen a raster input to cells of this many metres.",
        minimum=0),
    Option("mask", "source", "Polygon layer outside which units get no region.",
        python_type="Source"),
    Option("x", "column", "Column with the longitude or easting, to make a table's rows points."),
    Option("y", "column", "Column with the latitude or northing."),
    Option("crs", "source",
        "CRS of x and y, or of a layer or raster that has none, such as EPSG:32616; none for map "
        "units. Columns called longitude and latitude need none.", python_type="str | int | CRS"),
)
GRAPH_OPTIONS = (
    Option("graph", "source",
        "Neighbours: queen (any contact), rook (a shared border), delaunay, knn:N, flow (along the "
        "river), none, or a GAL or GWT file. auto is queen for polygons, rook for cells and "
        "districts, and delaunay for points.", "auto", label="Neighbours",
        python_type="FilePath | GraphObject"),
    Option("tolerance", "number",
        "Polygons up to this many metres apart count as touching.", 0.0, minimum=0,
        label="Gaps to close, in metres", advanced=True),
    Option("downstream", "column",
        "Column with the id of each unit's downstream unit; 0, -1, -9999 or empty at outlets.",
        label="Downstream id field"),
    Option("network", "source",
        "Table of junctions or reaches that lie between the units. It needs the downstream column "
        "too. Such tables in the input's own file are found without this option.",
        python_type="Source"),
    Option("barriers", "source",
        "Lines, such as a river or a motorway, that cut the links which they cross.",
        python_type="Source"),
    Option("bridges", "source", "Lines, such as a ferry, that link the units at their two ends.",
        python_type="Source"),
)
ISLANDS = Option("islands", "choice",
    "Units cut off from the rest: leave them separate, link them by the shortest gaps, or drop "
    "all but the largest component.", "separate", ("separate", "link", "drop"))
NODATA = Option("nodata", "numbers",
    "Codes that stand for a missing value, such as -9999; none if every value is real.",
    choices=("none",), label="No-data codes", advanced=True)
MISSING_VALUE_OPTIONS = (
    Option("missing", "choice",
        "Missing or infinite values: stop, leave those units without a region, or impute from "
        "their neighbours.", "error", ("error", "drop", "impute"), label="Missing values"),
    NODATA,
)
SCALE = Option("scale", "choice", "How numeric columns are made comparable.",
    "zscore", ("zscore", "range", "robust", "none"), advanced=True)
TRANSFORM = Option("transform", "choice",
    "Transform before scaling, as COLUMN=log or just log for every numeric column. Rules stay "
    "in raw units. For a series, share keeps only its shape.",
    choices=("log", "log1p", "rank", "share"), per_column=True, advanced=True)
COLUMN_WEIGHTS = Option("column_weights", "number",
    "COLUMN=2 makes a column count as much as two.", minimum=0, per_column=True, advanced=True)
CATEGORICAL = Option("categorical", "columns",
    "Columns or rasters whose numbers are codes for categories, or whose text codes are "
    "case-sensitive.",
    label="Fields whose numbers are codes", advanced=True)
SIZE = Option("size", "columns",
    "How a region's size is measured: the sum of a column, or area in km2. By default it is the "
    "number of units. With several, min_size, max_size and balance may go by column.",
    label="Size field", advanced=True)
COLUMN_OPTIONS = (
    Option("weight", "column", "Column that weights the units, or area.",
        choices=("area",), label="Weight field", advanced=True),
    SIZE,
    Option("series", "columns",
        "Columns that are one curve, as flow=q*. They are scaled together and count as one column.",
        per_column=True, advanced=True),
    SCALE, TRANSFORM, COLUMN_WEIGHTS, CATEGORICAL,
    Option("ordered", "columns",
        "Categories with an order, as COLUMN=low,medium,high.", per_column=True,
        label="Ordered categories", advanced=True),
    Option("numeric", "columns", "Text columns, or rasters with a color table, to read as numbers.",
        label="Text fields to read as numbers", advanced=True),
    Option("describe", "columns",
        "Columns to profile by region without clustering on them, such as gauged flow.",
        label="Fields to describe only", advanced=True),
)
JOBS = Option("jobs", "integer", "Threads to use. By default, and at 0 or -1, every core.",
    minimum=-1, maximum=1024, advanced=True)
SEED = Option("seed", "integer", "Seed of the methods that draw random numbers.", 0,
    minimum=0, maximum=2**32 - 1, advanced=True)
EXECUTION_OPTIONS = (JOBS, Option("progress", "flag", "Show progress on standard error.", True))
DISSIMILARITY = Option("dissimilarity", "source",
    "Your own distances between the units: a square table with their ids along both sides. Columns "
    "then serve only for rules and profiles.", advanced=True, python_type="FilePath | Table")
CONTIGUOUS = Option("contiguous", "flag",
    "Make every region one piece, by moving units. A region that is whole loses none.", False,
    label="Make every region one piece")
WITHIN = Option("within", "column", "Column whose changes no region may cross, such as a divide.",
    label="Never cross a change in", advanced=True)
CONSTRAINT_OPTIONS = (
    Option("start", "column",
        "Column with the zoning in force. Regions keep their numbers and names, and as few units "
        "move as the other conditions need. For districts and kmeans."),
    MAX_MOVED,
    Option("fixed", "column",
        "Column with a region's number or name for the units that must be in it, such as depots. "
        "For districts and kmeans."),
    Option("together", "column",
        "Column whose equal values stay in one region, such as a municipality."),
)
SIZE_BOUND_OPTIONS = tuple(replace(option, help=option.help.partition(" With no bound")[0])
    for option in METHODS["districts"].options if option.per_size)
SCHEDULER = Option("scheduler", "text", "Address of a Dask scheduler that runs the many fits.",
    advanced=True)
STABILITY_OPTIONS = (
    Option("stability", "integer",
        "Refits on perturbed data, which give each unit a confidence; 100 is plenty.",
        0, minimum=0, maximum=10_000, label="Refits to test stability"),
    SCHEDULER,
)
REGIONS = Option("regions", "column", "Column that holds the zoning to judge.",
    label="Field with the zoning", python_type="str | pd.Series | ArrayLike")
AGAINST = Option("against", "column",
    "Column with a second zoning to compare with, zone by zone.",
    python_type="str | pd.Series | ArrayLike")
BY = Option("by", "choice",
    "How a new unit gets its region: by the rules, by the place where it lies, or by likeness to "
    "the regions' means. By default rules for an exact tree, else place, and for a plain table "
    "likeness.", choices=("rules", "place", "likeness"))
COMPARED_METHODS = Option("methods", "columns", "Methods to compare, comma-separated, or all.",
    ["cdivclust", "kmeans", "hierarchical", "skater"])
VARY = Option("vary", "columns",
    "Values of a method's option to compare, as alpha=0.1,0.5.", per_column=True,
    python_type="Mapping[str, Iterable[object]] | Names")
SCORE_OPTIONS = (*READ_OPTIONS, *GRAPH_OPTIONS, ISLANDS, *MISSING_VALUE_OPTIONS, *COLUMN_OPTIONS,
    *EXECUTION_OPTIONS)
COMMON_OPTIONS = (*SCORE_OPTIONS, CONTIGUOUS, WITHIN, *CONSTRAINT_OPTIONS, DISSIMILARITY, SEED)
# The graph and missing-value options default to None, so that the fitted result's values apply.
APPLY_OPTIONS = (BY, *READ_OPTIONS,
    *(replace(option, default=None) for option in (*GRAPH_OPTIONS, *MISSING_VALUE_OPTIONS)),
    *EXECUTION_OPTIONS)
INSPECT_OPTIONS = (*READ_OPTIONS, *GRAPH_OPTIONS, CATEGORICAL, NODATA, *EXECUTION_OPTIONS)
OVERWRITE = Option("overwrite", "flag", "Replace outputs that exist.", False)
TITLE = Option("title", "text", "Title of the map.", "Regions", label="Title of the web page")
PAGE_OPTIONS = (
    TITLE,
    Option("names", "pairs", "Names of the regions: all as A,B,C, or one as 2=Uplands.",
        label="Names of the regions", advanced=True),
    Option("labels", "pairs", "A column's name for readers, as 'elev_mean=Mean elevation (m)'.",
        label="Readable names of fields", advanced=True),
    Option("include", "columns", "Further columns to put in the page, which others will see.",
        label="Further fields for the page", advanced=True),
    Option("context", "source", "A layer to draw on top, such as rivers.",
        label="Context layer", advanced=True, python_type="Source"),
    Option("tiles", "text",
        "A basemap, which needs the internet: a provider such as OpenTopoMap, or a tile URL. "
        "Either may end in |attribution=TEXT and |max_zoom=N.",
        label="Basemap", advanced=True),
    Option("text", "source", "JSON file that replaces the page's sentences, to translate it.",
        label="Translation file", advanced=True, python_type="FilePath | Mapping[str, str]"),
)

# fmt: on
