"""Verification of draft files. GDAL can finish without an error after a failed write."""

import sqlite3
import zlib
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

READ_SIZE = 2**20  # bytes
SQLITE_LOG_SUFFIXES = ("-wal", "-journal")


class IncompleteWriteError(OSError):
    """A draft file does not contain everything that was written to it."""


def write_and_verify_checksum(path: Path, chunks: Iterable[bytes]) -> None:
    """Write `chunks` to `path`, then read the file back and compare checksums."""
    expected_checksum = 0
    with path.open("wb") as file:
        for chunk in chunks:
            file.write(chunk)
            expected_checksum = zlib.crc32(chunk, expected_checksum)
    actual_checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(READ_SIZE):
            actual_checksum = zlib.crc32(chunk, actual_checksum)
    if actual_checksum != expected_checksum:
        raise IncompleteWriteError("the file's checksum differs from that of the data written")


def verify_database_fully_written(path: Path) -> None:
    """Check that every transaction is in the SQLite file itself and that no page is truncated."""
    if any(Path(f"{path}{suffix}").exists() for suffix in SQLITE_LOG_SUFFIXES):
        raise IncompleteWriteError("a database transaction was not completed")
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        (expected_size,) = database.execute(query).fetchone()
    if (actual_size := path.stat().st_size) < expected_size:
        raise IncompleteWriteError(f"the file has {actual_size:,} of {expected_size:,} bytes")


def verify_layer_fully_written(
    path: Path, layer: str, row_count: int, geometry_column: str | None
) -> None:
    """Check the rows, feature count and spatial index of `layer`, without decoding a feature.

    GDAL commits these in separate transactions, some of them while it closes the file, where a
    failure raises no exception.
    """
    verify_database_fully_written(path)
    expected_triggers = {f"trigger_{event}_feature_count_{layer}" for event in ("insert", "delete")}
    if geometry_column is not None:  # created in the transaction that completes the index
        expected_triggers.add(f"rtree_{layer}_{geometry_column}_insert")
    with closing(sqlite3.connect(path)) as database:
        (actual_count,) = database.execute(f'SELECT count(*) FROM "{layer}"').fetchone()
        count_query = "SELECT feature_count FROM gpkg_ogr_contents WHERE table_name = ?"
        recorded_counts = database.execute(count_query, (layer,)).fetchall()
        trigger_query = "SELECT name FROM sqlite_master WHERE type = 'trigger'"
        triggers = {name for (name,) in database.execute(trigger_query)}
    if actual_count != row_count:
        raise IncompleteWriteError(f"layer {layer!r} has {actual_count:,} of {row_count:,} rows")
    if recorded_counts != [(row_count,)] or not expected_triggers <= triggers:
        raise IncompleteWriteError(f"layer {layer!r} lacks its feature count or spatial index")
