"""The label and help text of each field in the QGIS dialogs.

The order of `FIELD_TEXTS` is the order of the advanced fields. A field without an entry comes last,
with the text of its option's declaration. A key such as "som.MAX_ITER" applies to one dialog only.
"""

from typing import NamedTuple


class FieldText(NamedTuple):
    label: str  # short, because messages quote it
    help: str
    unit: str = ""  # shown after the label, in parentheses


# fmt: off
_SIZE_UNIT = "features, or summed size"
_BALANCE_UNIT = "% by which a size may differ from the mean"
_PER_SIZE_HELP = "A bound for one of several sizes. For that size it replaces the general one."
_MIN_SIZE_TEXT = FieldText("Smallest region",
    "No region is smaller than this. Size is the count of features, unless a size field or area is "
    "chosen.", _SIZE_UNIT)

FIELD_TEXTS = {
    # Inputs, method and number of regions
    "INPUT": FieldText("Input layer",
        "The units to group: polygons such as basins or tracts, or points. Selections, filters, "
        "joins and unsaved edits are honoured."),
    "cells.INPUT": FieldText("Input raster",
        "Every cell with data is a unit, and every band counts."),
    "COLUMNS": FieldText("Fields to group by",
        "Numbers or categories in which a region's units should be alike. They are standardised "
        "first, so their units of measure do not matter. Rasters, under Advanced, can serve as "
        "well or instead."),
    "score.COLUMNS": FieldText("Fields to judge it by",
        "Numbers or categories in which each zone's units should be alike."),
    "ZONING": FieldText("Field with the zoning", "Units with the same value here make one region."),
    "AGAINST": FieldText("Field with a second zoning",
        "Each region is matched with one of its zones. The log says how far the two agree, and the "
        "field 'changed' marks the units where they do not."),
    "RESULT": FieldText("Earlier result", "A GeoPackage that geoclust made."),
    "BY": FieldText("Assign by",
        "rules: the result's rules, for which the units need the fields that those name. place: "
        "the region in which a unit lies. likeness: the region whose means are nearest. Not "
        "selected, it is rules if they are exact, and else place."),
    "METHOD": FieldText("Method",
        "kmeans, hierarchical and skater make connected regions. ruletree, cdivclust and divclust "
        "make exact rules. The others give soft borders, with a band for each region."),
    "OVERWRITE": FieldText("Overwrite existing results",
        "Replace the files and layers that you name. A result that is on the map is brought up to "
        "date. Your input is never replaced."),
    "RASTERS": FieldText("Rasters to group by",
        "Rasters of numbers, such as a DEM. A polygon gets the chosen statistics of every band, "
        "and a point the value under it. They become fields, named after the layer."),
    "cells.RASTERS": FieldText("Further rasters",
        "Rasters of numbers, such as slope or rainfall, in any CRS. They are averaged to the "
        "input's cells."),
    "score.RASTERS": FieldText("Rasters to judge it by",
        "Rasters of numbers. A polygon gets the chosen statistics, and a point its cell's value."),
    "districts.RASTERS": FieldText("Rasters to add up as sizes",
        "Such as people per cell. Each polygon gets the sum of its cells, as the field NAME_sum."),
    "apply.RASTERS": FieldText("Rasters",
        "Those that the result was made from, or others in their place. The layers must have the "
        "same names as then."),
    "inspect.RASTERS": FieldText("Rasters of numbers", "The log lists the fields that they give."),
    "STATISTICS": FieldText("Statistics of the rasters",
        "What to work out in each polygon. sd is the standard deviation; range is max less min."),
    "CLASS_RASTERS": FieldText("Rasters of classes",
        "Such as land cover. A polygon gets each class's share, and a point or cell its class."),
    "INPUT_CLASSES": FieldText("The input raster holds classes",
        "Its numbers are codes, as for land cover. A file that names its classes needs no tick."),
    "K": FieldText("Number of regions", "How many regions to make. Messages call this k.", "k"),
    "kmeans.K": FieldText("Number of regions",
        "How many regions to make. Messages call this k. Clear it to keep the number of a zoning "
        "in force.", "k"),
    "districts.K": FieldText("Number of districts",
        "Messages call this k. Not set, it is that of the zoning in force.", "k"),
    "CELL_SIZE": FieldText("Coarsen to cells of",
        "Larger cells run faster and give smoother regions. Not set, the raster's own are used.",
        "metres"),
    "MASK": FieldText("Study area", "Polygons. What lies outside them gets no region."),
    "K_MAX": FieldText("Try every number up to",
        "Every number of regions from k to this is tried, and the one with the most distinct "
        "regions is kept."),
    "compare.K": FieldText("Fewest regions",
        "Each method is run from this number of regions.", "k"),
    "compare.K_MAX": FieldText("Most regions", "And up to this number. Not set, only k is run."),
    "MAX_P": FieldText("As many regions as possible",
        "Ignore the number of regions, and make as many as the smallest region allows.", "max-p"),
    "METHODS": FieldText("Methods to compare",
        "cdivclust, divclust and ruletree make exact rules. kmeans, hierarchical and skater make "
        "connected regions. The others give soft borders."),
    "VARY": FieldText("Settings to vary",
        "Runs each value of a method's setting, by its parameter's name in small letters.",
        "one a line, as alpha=0.1,0.5"),

    # Sizes
    "SIZE": FieldText("Size fields",
        "What to add up for a region's size, such as population. With several, the bounds hold for "
        "each. Left empty, size is the count of features."),
    "SIZE_BY_AREA": FieldText("Size is area", "Use each polygon's real area instead of a field.",
        "km²"),
    "cells.SIZE_BY_AREA": FieldText("Size is area", "Use real area instead of the count of cells.",
        "km²"),
    "MORE_SIZES": FieldText("Further sizes",
        "Beside the size fields: area in km², and units for the count of features."),
    "MIN_SIZE": _MIN_SIZE_TEXT._replace(
        help=f"{_MIN_SIZE_TEXT.help} Not set, it is a fifth of the mean region; 0 is no limit."),
    "divclust.MIN_SIZE": _MIN_SIZE_TEXT,
    "skater.MIN_SIZE": _MIN_SIZE_TEXT,
    "districts.MIN_SIZE": _MIN_SIZE_TEXT,
    "score.MIN_SIZE": _MIN_SIZE_TEXT._replace(help="Regions below this size are marked."),
    "cells.MIN_SIZE": FieldText("Smallest region",
        "No region is smaller than this. Not set, the method chooses; 0 is no limit.",
        "cells, or km²"),
    "MIN_SIZE_AUTO": FieldText("Choose the smallest region for me", "A fifth of the mean region."),
    "MAX_SIZE": FieldText("Largest region", "No region is larger than this.", _SIZE_UNIT),
    "score.MAX_SIZE": FieldText("Largest region",
        "Regions above this size are marked.", _SIZE_UNIT),
    "cells.MAX_SIZE": FieldText("Largest region",
        "No region is larger than this.", "cells, or km²"),
    "districts.BALANCE_PERCENT": FieldText("Balance",
        "2 keeps every district's size within 2% of the mean size. With no bound at all, it is 5% "
        "if that can be had.", _BALANCE_UNIT),
    "score.BALANCE_PERCENT": FieldText("Balance",
        "5 marks the regions whose size is not within 5% of the mean size.", _BALANCE_UNIT),
    "BALANCE_PERCENT": FieldText("Balance",
        "5 keeps every region's size within 5% of the mean size. Not set, sizes may differ freely.",
        _BALANCE_UNIT),

    # Constraints
    "START": FieldText("Zoning in force",
        "A field with today's regions. They keep their numbers and names, and as few units move as "
        "the other conditions need."),
    "MAX_MOVED_PERCENT": FieldText("Most units to move",
        "Lets this share of the units leave their region in the zoning in force, for better "
        "regions. Not set, as few move as can.", "%"),
    "FIXED": FieldText("Fixed units",
        "A field with a region's number or name for the units that must be in it, such as depots, "
        "and empty for the rest."),
    "TOGETHER": FieldText("Keep together",
        "A field such as the municipality: units with the same value stay in one region. Every "
        "region must be one piece for this."),
    "BARRIERS": FieldText("Barriers",
        "Lines such as a river or a motorway. Units on either side are not neighbours."),
    "BRIDGES": FieldText("Bridges",
        "Lines such as a ferry. The units at a line's two ends are neighbours."),

    # Bounds per size column. These widgets are tall, so they follow the constraints.
    "MIN_SIZE_BY_FIELD": FieldText("Smallest region by size field", _PER_SIZE_HELP,
        "one a line, as pop=5000"),
    "MAX_SIZE_BY_FIELD": FieldText("Largest region by size field", _PER_SIZE_HELP,
        "one a line, as area=300"),
    "BALANCE_BY_FIELD": FieldText("Balance by size field",
        _PER_SIZE_HELP, "%; one a line, as pop=2"),
    "BALANCE": FieldText("Balance as a share",
        "For models that hold a share. The balance in percent comes first.", "0.05 is 5%"),

    # Contiguity, compactness and method options
    "CONTIGUOUS": FieldText("Make every region one piece",
        "Moves units until each region is connected, and marks them in the field 'moved'. The "
        "rules may then not hold for every unit."),
    "WITHIN": FieldText("Never cross a change in",
        "A field such as the province or the main basin: no region spans two of its values."),
    "COMPACTNESS": FieldText("Compactness",
        "The price of a longer border. 0 lets regions grow arms or scatter, and more makes them "
        "rounder and less alike. The log gives the value that was used.", "0 or more"),
    "ALPHA": FieldText("Likeness against closeness",
        "Alpha: 1 looks only at the fields, and 0 only at keeping neighbours together.", "0 to 1"),
    "ALPHA_ENDPOINTS": FieldText("Alpha by the end-point equation",
        "A variant of the automatic value, which all but ignores the map."),
    "SMOOTH": FieldText("Smoothing",
        "Lets rules ask about the mean of a unit's surroundings, which gives fewer pieces. 0 asks "
        "about each unit's own values only.", "rounds of averaging over neighbours"),
    "EFFORT": FieldText("Search effort", "2 searches twice as long, and may find better regions.",
        "1 is usual"),
    "LINKAGE": FieldText("How to compare two clusters",
        "ward keeps regions most alike. single goes by their closest units, complete by their "
        "furthest, average by all pairs, and centroid by their means.", "linkage"),
    "SPATIAL_WEIGHT": FieldText("Pull of the neighbours",
        "More gives smoother regions in fewer pieces.", "0 ignores the map"),
    "FUZZINESS": FieldText("Fuzziness",
        "Near 1 each unit belongs to one region, and more blurs the borders. Not set, it is 1.5, "
        "or less if the regions would blur into one.", "1.01 to 10"),
    "COVARIANCE_TYPE": FieldText("Shape of the clusters",
        "full: each has its own spread and correlations. tied: all share them. diag: no "
        "correlations, which suits many fields. spherical: one spread for all fields.",
        "covariance"),
    "HARD": FieldText("Fit with hard borders",
        "Put each unit wholly in one cluster while fitting."),
    "REG_COVAR": FieldText("Least variance",
        "Added to every variance, so that no cluster collapses."),
    "GRID": FieldText("Grid of neurons", "auto gives a neuron to every three units, up to 900.",
        "rows x columns, as 8x6"),
    "GEO_TOLERANCE": FieldText("Freedom from the map",
        "How far a unit's neuron may lie from the one nearest to it on the map. With 0, place "
        "alone decides.", "grid steps"),
    "MAX_OVERLAP": FieldText("Most regions for one unit", "Not set, there is no limit."),
    "BLEND": FieldText("How regions blend",
        "mean: a unit in several regions lies between them. sum: it has the traits of all of them, "
        "added up."),
    "N_INIT": FieldText("Random starts", "The best of them is kept."),
    "MAX_ITER": FieldText("Most iterations", "A start ends after this many."),
    "som.MAX_ITER": FieldText("Training passes", "How often the map is shown every unit."),
    "TOL": FieldText("Least gain of an iteration", "A start ends when it gains less.", "share"),

    # Adjacency
    "GRAPH": FieldText("Neighbours",
        "auto: queen for polygons, rook for districts and delaunay for points. queen: polygons "
        "that touch anywhere. rook: those that share a border. delaunay: the natural neighbours of "
        "points. knn:6: the six nearest. flow: the next unit downstream, which needs the id field "
        "and the downstream id field. none: ignore the map."),
    "cells.GRAPH": FieldText("Neighbours",
        "auto and rook: the four cells at the sides. queen: all eight. none: ignore the map."),
    "TOLERANCE": FieldText("Gaps to close", "Polygons up to this far apart count as touching.",
        "metres"),
    "ISLANDS": FieldText("Islands",
        "Units that are cut off from the rest. separate: they get regions of their own. link: they "
        "are joined over the shortest gaps. drop: only the largest part gets regions."),
    "ID": FieldText("Id field",
        "Names the units in messages, on the web page and in neighbour files."),
    "DOWNSTREAM": FieldText("Downstream id field",
        "The id of the unit that each one drains to: 0, -1, -9999 or empty at an outlet."),
    "NETWORK": FieldText("River network",
        "A table of junctions or reaches that lie between the units, with the id field and the "
        "downstream id field too."),
    "GRAPH_FILE": FieldText("Neighbour file", "Used instead of the choice of neighbours.",
        "GAL or GWT"),

    # Preprocessing
    "MISSING": FieldText("Missing values",
        "error: stop and name them. drop: leave those units without a region. impute: take their "
        "neighbours' values."),
    "NODATA": FieldText("No-data codes",
        "Numbers that stand for a missing value. Type none if every value is real.",
        "as -9999,-1"),
    "WEIGHT": FieldText("Weight field", "A unit with weight 2 counts as two in every mean."),
    "WEIGHT_BY_AREA": FieldText("Weight by area",
        "Use each polygon's real area instead of a field."),
    "cells.WEIGHT_BY_AREA": FieldText("Weight by area",
        "For cells in degrees, whose areas differ."),
    "SERIES": FieldText("Fields that are one curve",
        "Such as twelve monthly flows: they are scaled together and count as one field. * stands "
        "for any letters.", "one a line, as flow=q*"),
    "DISSIMILARITY": FieldText("Your own distances",
        "A square table with the units' ids along the top and down the side; choose the id field "
        "too. The fields to group by then serve only for rules and profiles.", "CSV or xlsx"),
    "SCALE": FieldText("Standardisation",
        "How fields are made comparable. zscore: by standard deviation. range: from least to "
        "greatest. robust: by quartiles. none: as they are."),
    "TRANSFORM": FieldText("Transforms",
        "log, log1p or rank, for skewed fields. With no field's name it goes for every number. "
        "Rules stay in the field's own units. For a curve, share keeps only its shape.",
        "one a line, as slope=log"),
    "COLUMN_WEIGHTS": FieldText("Weights of fields", "A field with weight 2 counts as much as two.",
        "one a line, as slope=2"),
    "CATEGORICAL": FieldText("Fields whose numbers are codes",
        "Such as land-cover classes: they are treated as categories."),
    "ORDERED": FieldText("Categories with an order", "List every value, from least to greatest.",
        "one a line, as risk=low,medium,high"),
    "NUMERIC": FieldText("Text fields to read as numbers", "For numbers that were stored as text."),
    "DECIMAL": FieldText("Decimal mark in text fields",
        "Needed where 1,234 could be read two ways."),
    "DESCRIBE": FieldText("Fields to describe only",
        "Summed up for each region but not grouped by, such as gauged flow."),

    # Execution
    "STABILITY": FieldText("Refits to test stability",
        "Repeats the run on slightly disturbed data, and gives each unit a 'confidence'.",
        "100 is plenty"),
    "SEED": FieldText("Random seed", "The same seed gives the same regions."),
    "JOBS": FieldText("Processor cores to use", "Not set, all are used."),
    "SCHEDULER": FieldText("Dask scheduler", "A cluster that runs the many fits.", "address"),

    # The web page
    "TITLE": FieldText("Title of the web page", "Shown above the map."),
    "NAMES": FieldText("Names of the regions", "For the legend and the web page.",
        "one a line, as 2=Uplands"),
    "LABELS": FieldText("Readable names of fields", "For the web page.",
        "one a line, as elev=Height (m)"),
    "INCLUDE": FieldText("Further fields for the web page",
        "Everyone who gets the page can see them."),
    "CONTEXT": FieldText("Layer to draw on the web page",
        "Drawn over the regions, such as rivers."),
    "TILES": FieldText("Basemap of the web page",
        "A provider such as OpenTopoMap, or a tile URL. The page then needs the internet."),
    "TEXT": FieldText("Translation of the web page", "Replaces the page's sentences.", "JSON file"),
}
# fmt: on

# For each option that has no field, the QGIS feature that a message names instead.
QGIS_EQUIVALENTS = {
    "layer": "the choice of input layer",
    "join": "Layer Properties > Joins",
    "sheet": "the choice of input layer",
    "encoding": "Layer Properties > Source",
    "progress": "the progress bar",
    "x": 'the tool "Create points layer from table"',
    "y": "its Y field",
    "crs": "Layer Properties > Source",
}
