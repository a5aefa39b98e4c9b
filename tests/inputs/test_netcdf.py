"""NetCDF decoding: dimension orders, axis directions, fill conventions and projections."""

import geopandas as gpd
import netCDF4
import numpy as np
import pyproj
import pytest
import xarray as xr

import geoclust
from geoclust.inputs.readers.raster import opening
from tests.data import raises_code
from tests.rasters import build_boxes, read_columns

LON, LAT = {"units": "degrees_east"}, {"units": "degrees_north"}
ROTATED_POLE = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 39.25,
    "grid_north_pole_longitude": -162.0,
}
ROTATED_PROJ = "+proj=ob_tran +o_proj=longlat +o_lat_p=39.25 +o_lon_p=0 +lon_0=18 +datum=WGS84"
LAEA_IN_KM = {
    "grid_mapping_name": "lambert_azimuthal_equal_area",
    "latitude_of_projection_origin": 52.0,
    "longitude_of_projection_origin": 10.0,
    "false_easting": 4321.0,
    "false_northing": 3210.0,
}
# Axis attributes, grid mapping, origin, step, an equivalent CRS, and its units per axis unit.
PROJECTIONS = {
    "lon_lat": ((LON, LAT), None, (10, 40), 0.5, 4326, 1),
    "0_to_360": ((LON, LAT), None, (176, -20), 1.0, 4326, 1),
    "rotated": (
        [{"standard_name": name} for name in ("grid_longitude", "grid_latitude")],
        *(ROTATED_POLE, (-10, -6), 0.11, ROTATED_PROJ, 1),
    ),
    "kilometers": (
        [{"axis": axis, "units": "km"} for axis in "XY"],
        *(LAEA_IN_KM, (4000, 3000), 5.0, 3035, 1000),
    ),
    "wkt": (
        [{"standard_name": f"projection_{axis}_coordinate", "units": "m"} for axis in "xy"],
        *(pyproj.CRS(32616).to_cf(), (500_000, 4_000_000), 100.0, 32616, 1),
    ),
}  # fmt: skip
# The stored type, the attributes, and the codes written into the data.
FILL_CONVENTIONS = [
    ("f8", {}, [np.nan]),
    ("f4", {"_FillValue": np.float32(1e20), "missing_value": np.float32(-1)}, [1e20, -1]),
    ("i2", {"_FillValue": np.int16(-32768), "scale_factor": 0.25, "add_offset": 3.0}, [-32768]),
    ("i4", {"missing_value": np.int32([-5, -6])}, [-5, -6]),
    ("i1", {"_FillValue": np.int8(-1), "_Unsigned": "true"}, [-1]),
]


def write_netcdf(path, variables, file_format="NETCDF4"):
    """Write `name: (dimensions, values, attributes)` entries as they are, with no encoding."""
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        for name, (dimensions, values, attributes) in variables.items():
            values, dimensions = np.asarray(values), dimensions.split()
            for dimension, size in zip(dimensions, values.shape, strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, size)
            fill_value = attributes.get("_FillValue")
            variable = file.createVariable(name, values.dtype, dimensions, fill_value=fill_value)
            variable.set_auto_maskandscale(False)
            variable.setncatts({k: v for k, v in attributes.items() if k != "_FillValue"})
            variable[...] = values
    return str(path)


def write_lon_lat(path, values, attributes=None, lon=None, lat=None, **variables):
    row_count, column_count = np.shape(values)
    lon = np.arange(column_count) + 10.5 if lon is None else lon
    lat = 40.5 + np.arange(row_count)[::-1] if lat is None else lat
    coordinates = {"lon": ("lon", lon, LON), "lat": ("lat", lat, LAT)}
    return write_netcdf(
        path, {"z": ("lat lon", values, attributes or {})} | coordinates | variables
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@pytest.mark.parametrize("seed", range(25))
def test_values_and_locations_match_xarray(seed, tmp_path):
    rng = np.random.default_rng(seed)
    axis_attributes, mapping, origin, step, crs, factor = list(PROJECTIONS.values())[seed % 5]
    dtype, attributes, codes = FILL_CONVENTIONS[seed // 5]
    sizes = {"u": 7, "v": 5, "time": 2, "level": 3}
    dimensions = rng.permutation(list(sizes)[: rng.integers(2, 5)]).tolist()
    stored = rng.integers(1, 200, [sizes[name] for name in dimensions]).astype(dtype)
    stored.flat[rng.choice(stored.size, 2 * len(codes), replace=False)] = codes * 2
    variables = {"z": (" ".join(dimensions), stored, dict(attributes))}
    for name, start, coordinate_attributes in zip("uv", origin, axis_attributes, strict=True):
        centers = (start + step * np.arange(sizes[name]))[:: rng.choice([1, -1])]
        variables[name] = name, centers, coordinate_attributes
    if mapping:
        variables["crs"] = "", np.int32(0), mapping
        variables["z"][2]["grid_mapping"] = "crs"
    path = write_netcdf(tmp_path / "z.nc", variables, rng.choice(["NETCDF4", "NETCDF3_CLASSIC"]))

    with xr.open_dataset(path) as dataset:
        array = dataset["z"].transpose(..., "v", "u").load()
    expected = array.to_numpy().reshape(-1, 35).T
    x, y = (axis.ravel() * factor for axis in np.meshgrid(array["u"], array["v"]))
    names = ["z"] if array.ndim == 2 else [f"z_{n + 1}" for n in range(expected.shape[1])]

    points = gpd.GeoDataFrame(geometry=gpd.points_from_xy(x, y), crs=crs).to_crs(4326)
    points = points.set_geometry(
        gpd.points_from_xy((points.geometry.x + 180) % 360 - 180, points.geometry.y), crs=4326
    )
    np.testing.assert_allclose(read_columns(points, ",".join(names), raster=path)[1], expected)

    radius = step * factor / 4
    boxes = build_boxes(x - radius, y - radius, x + radius, y + radius, crs).to_crs(4326)
    means = read_columns(boxes, f"{names[-1]}_mean", raster=path)[1]
    np.testing.assert_allclose(means, expected[:, -1:])

    cells, columns = read_columns(path, ",".join(names))
    order = [index for index in np.lexsort((x, -y)) if not np.isnan(expected[index]).all()]
    np.testing.assert_allclose(columns, expected[order])
    np.testing.assert_allclose(cells.compute_centroids(), np.c_[x, y][order], atol=1e-6)


def test_uneven_latitudes(tmp_path):
    lat = np.degrees(np.arctan(np.sinh(np.linspace(0.627, 0.939, 200))))
    values = np.tile(lat[:, None], 60)
    path = write_lon_lat(tmp_path / "z.nc", values, lon=5 + 0.09 * np.arange(60), lat=lat)
    means = read_columns(build_boxes(6, [40, 41], 7, [41, 42]), "z_mean", raster=path)[1]
    assert means["z_mean"].tolist() == pytest.approx([40.5, 41.5], abs=0.002)
    points = gpd.GeoDataFrame(geometry=gpd.points_from_xy(np.full(200, 6), lat + 0.02), crs=4326)
    assert read_columns(points, "z", raster=path)[1]["z"].tolist() == lat.tolist()
    cells, columns = read_columns(path, "z")
    assert columns["z"].to_numpy() == pytest.approx(cells.compute_centroids()[:, 1], abs=0.02)
    assert read_columns(path, "z", size="z")[1]["z"].sum() == pytest.approx(values.sum())


def test_bounds_define_cells_and_are_not_columns(tmp_path):
    path = write_lon_lat(
        tmp_path / "z.nc",
        [[1.0, 5.0], [1.0, 5.0]],
        {"cell_measures": "area: cell_area"},
        lon=[10.5, 12.5],
        cell_area=("lat lon", np.ones((2, 2)), {}),
        time=("time", [0.0], {"climatology": "period", "units": "months since 0000-01-01"}),
        period=("time nv", [[0.0, 1.0]], {}),
        limits=("lon nv", [[10.0, 11.0], [11.0, 14.0]], {}),
    )
    with netCDF4.Dataset(path, "a") as file:
        file["lon"].bounds = "limits"
    assert opening.list_variables(tmp_path / "z.nc") == ["z", "cell_area"]
    columns = read_columns(build_boxes(10, 40, 14, 42), "z_mean,z_sum", raster=path)[1]
    assert columns.iloc[0].tolist() == pytest.approx([4, 12])


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"valid_range": np.int16([2, 3])}, [2, 3]),
        ({"valid_min": np.int16(3)}, [3, 4]),
        ({"valid_max": np.int16(2), "scale_factor": 10.0}, [10, 20]),
        ({"valid_range": np.float32([15.1, 30]), "scale_factor": 10.0}, [20, 30]),
    ],
)
def test_valid_range_and_default_fill_value(attributes, expected, tmp_path):
    values = np.int16([[1, 2, -32767], [3, 4, -32767]])
    path = write_lon_lat(tmp_path / "z.nc", values, attributes)
    assert read_columns(path, "z")[1]["z"].tolist() == expected


def test_unsigned_flag_values_name_the_classes(tmp_path):
    attributes = {
        "_Unsigned": "true",
        "flag_values": np.uint8([10, 210]).view("i1"),
        "flag_meanings": "crops water",
        "valid_range": np.uint8([1, 220]).view("i1"),
    }
    path = write_lon_lat(
        tmp_path / "z.nc", np.uint8([[10, 210], [210, 230]]).view("i1"), attributes
    )
    assert read_columns(path, "z")[1]["z"].tolist() == ["crops", "water", "water"]


def write_two_dimensional(path, lon, lat, attributes=None, **variables):
    values = np.arange(lon.size, dtype=float).reshape(lon.shape)
    variables["z"] = "j i", values, {"coordinates": "lon lat", **(attributes or {})}
    return write_netcdf(path, variables | {"lon": ("j i", lon, LON), "lat": ("j i", lat, LAT)})


def test_two_dimensional_coordinates(tmp_path):
    lon, lat = np.meshgrid([10.5, 11.5, 12.5], [40.5, 41.5])
    cells, columns = read_columns(write_two_dimensional(tmp_path / "a.nc", lon, lat), "z")
    assert (cells.grid.extent, columns["z"].tolist()) == ((10, 40, 13, 42), [3, 4, 5, 0, 1, 2])
    with raises_code("netcdf_curvilinear") as caught:
        read_columns(write_two_dimensional(tmp_path / "b.nc", lon + lat / 9, lat), "z")
    assert "'z' of b.nc is on a curvilinear grid" in str(caught.value)


def test_grid_mapping_is_checked_against_longitudes_and_latitudes(tmp_path):
    x, y = np.arange(6) * 0.11 - 10, np.arange(5) * 0.11 - 6
    to_lon_lat = pyproj.Transformer.from_crs(ROTATED_PROJ, 4326, always_xy=True)
    lon, lat = to_lon_lat.transform(*np.meshgrid(x, y))
    axes = {"i": ("i", x, {"axis": "X"}), "j": ("j", y, {"axis": "Y"})}
    variables = axes | {"pole": ("", np.int32(0), ROTATED_POLE)}
    path = write_two_dimensional(tmp_path / "a.nc", lon, lat, {"grid_mapping": "pole"}, **variables)
    result = geoclust.regionalize(path, "z", 2)
    result.to_geopackage(tmp_path / "out.gpkg")
    regions = geoclust.load(tmp_path / "out.gpkg").regions.to_crs(4326)
    assert regions.union_all().centroid.coords[0] == pytest.approx(
        (lon.mean(), lat.mean()), abs=0.01
    )
    path = write_two_dimensional(
        tmp_path / "b.nc", lon, lat + 1, {"grid_mapping": "pole"}, **variables
    )
    with raises_code("netcdf_grid_mapping_mismatch", distance_km=pytest.approx(111.5, abs=0.5)):
        read_columns(path, "z")


def test_longitudes_that_wrap_inside_the_file(tmp_path):
    path = write_lon_lat(tmp_path / "z.nc", [[1.0, 2, 3, 4]] * 2, lon=[358.5, 359.5, 0.5, 1.5])
    means = read_columns(build_boxes([-2, -1], 40, [-1, 1], 42), "z_mean", raster=path)[1]
    assert means["z_mean"].tolist() == pytest.approx([1, 2.5])


def test_variables_in_groups(tmp_path):
    coordinates = {"lon": ("lon", [10.5, 11.5], LON), "lat": ("lat", [41.5, 40.5], LAT)}
    grid = xr.Dataset({"a": (("lat", "lon"), np.eye(2)), "b": (("lon", "lat"), np.tri(2))})
    tree = xr.DataTree.from_dict({"/": xr.Dataset(coords=coordinates), "/Grid": grid})
    tree.to_netcdf(tmp_path / "z.nc", engine="netcdf4")
    assert read_columns(tmp_path / "z.nc", "Grid/b")[1]["Grid/b"].tolist() == [1, 1, 0, 1]


def test_files_without_a_usable_grid_are_rejected(tmp_path):
    values = np.ones((30, 3))
    with raises_code("netcdf_not_monotonic", coordinate="lon"):
        read_columns(write_lon_lat(tmp_path / "a.nc", values, lon=[1.0, 3.0, 2.0]), "z")
    with raises_code("netcdf_cell_size_unknown", coordinate="lat"):
        read_columns(write_lon_lat(tmp_path / "b.nc", values[:1]), "z")
    with raises_code("netcdf_not_gridded", file="c.nc"):
        read_columns(write_netcdf(tmp_path / "c.nc", {"z": ("time station", values, {})}), "z")
    (tmp_path / "d.nc").write_text("not NetCDF")
    with raises_code("raster_unreadable", file="d.nc"):
        read_columns(tmp_path / "d.nc", "z")
    axes = {"y": ("y", np.arange(30.0), {}), "x": ("x", np.arange(3.0), {})}
    write_netcdf(tmp_path / "e.nc", axes | {"z": ("y x", values, {})}, "NETCDF3_CLASSIC")
    (tmp_path / "e.nc").write_bytes((tmp_path / "e.nc").read_bytes()[:700])
    with raises_code("netcdf_truncated", file="e.nc"):
        read_columns(tmp_path / "e.nc", "z")
