"""Atomic writing of output files, which never replaces an input or a user's own layers."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

from pyogrio.errors import DataLayerError, DataSourceError

from geoclust.errors import GeoclustError
from geoclust.export.files.verification import SQLITE_LOG_SUFFIXES
from geoclust.type_aliases import FilePath

# A user's layer can have the name of a result table, so these fields identify each table.
RESULT_FIELDS = {
    "units": {"region"},
    "regions": {"region"},
    "island_links": {"from_unit", "to_unit"},
    "links": {"from_unit", "to_unit"},
    "rules": {"region", "rule"},
    "drainage": {"region", "into", "share"},
    "scores": {"score", "value"},
    "run": {"key", "value"},
}
_SQLITE_HEADER = b"SQLite format 3\0"
_SYSTEM_PREFIXES = ("gpkg_", "rtree_", "sqlite_")

T = TypeVar("T")
# A writer verifies its file (see `verification`) and raises if the file is incomplete.
Writer: TypeAlias = Callable[[T, Path], object]
WritersBySuffix: TypeAlias = Mapping[str, Writer[T]]


def list_foreign_tables(path: Path) -> list[str]:
    """Return the layers, rasters and stored projects in `path` that geoclust did not write.

    A file that is not an SQLite database has none. A file that cannot be read raises `OSError` or
    `sqlite3.Error`.
    """
    with path.open("rb") as file:
        if file.read(len(_SQLITE_HEADER)) != _SQLITE_HEADER:
            return []
    with closing(sqlite3.connect(_to_read_only_uri(path), uri=True)) as database:
        result_tables = _find_result_tables(database)
        return [name for name in _list_non_system_tables(database) if name not in result_tables]


def _to_read_only_uri(path: Path) -> str:
    """Return an SQLite URI. A UNC path must be file:////server/share, not file://server/share."""
    uri = path.as_uri()
    if not uri.startswith("file:///"):
        uri = uri.replace("file://", "file:////", 1)
    return f"{uri}?immutable=1"


def _list_non_system_tables(database: sqlite3.Connection) -> list[str]:
    """Return the non-system tables. One listed in gpkg_contents counts whatever its prefix."""
    query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
    tables = [name for (name,) in database.execute(query) if name != "layer_styles"]
    layers = set()
    if "gpkg_contents" in tables:
        layers = {name for (name,) in database.execute("SELECT table_name FROM gpkg_contents")}
    return [name for name in tables if name in layers or not name.startswith(_SYSTEM_PREFIXES)]


def _find_result_tables(database: sqlite3.Connection) -> set[str]:
    """Return the tables of a result, or the single table that `inspect` writes."""

    def read_fields(table: str) -> set[str]:
        query = "SELECT name FROM pragma_table_info(?)"
        return {name for (name,) in database.execute(query, (table,))}

    matches = {table for table, fields in RESULT_FIELDS.items() if fields <= read_fields(table)}
    version_query = "SELECT 1 FROM run WHERE key = 'geoclust_version'"
    is_result = "run" in matches and any(database.execute(version_query))
    return matches if is_result else matches & {"links"}


@dataclass(frozen=True)
class SidecarWriter(Generic[T]):
    """A writer whose file has a sidecar, named by appending `sidecar_suffix` to the file name."""

    write: Writer[T]
    sidecar_suffix: str
    write_sidecar: Writer[T]
    cache_suffix: str  # of a derived file, such as overviews, that is stale after a write

    def __call__(self, data: T, path: Path) -> None:
        self.write(data, path)


@dataclass(frozen=True)
class _OutputFile(Generic[T]):
    name: str  # as supplied by the user
    path: Path  # with symbolic links resolved
    write: Writer[T]
    overwrite: bool
    is_update: bool = False  # whether the new file is a modified copy of the existing one

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

    def check_no_data_loss(self) -> None:
        """Raise if writing would lose data. Called before the fit and again before the commit."""
        try:
            self._check_overwrite_conflicts()
        except (OSError, sqlite3.Error) as error:
            raise GeoclustError("output_not_readable", file=self.name, reason=str(error)) from error

    def _check_overwrite_conflicts(self) -> None:
        name = self.name
        exists = self.path.exists()
        if exists and not self.overwrite:
            raise GeoclustError("output_exists", file=name)
        # SQLite would replay the old file's log into the new one.
        for path in {self.path, Path(name).expanduser()}:
            for log_path in (Path(f"{path}{suffix}") for suffix in SQLITE_LOG_SUFFIXES):
                if log_path.exists() and exists:
                    raise GeoclustError("output_in_use", file=name)
                if log_path.exists():
                    raise GeoclustError("output_has_stale_log", log=log_path.name, file=path.name)
        if exists and not self.is_update and (foreign_tables := list_foreign_tables(self.path)):
            raise GeoclustError("output_has_foreign_tables", file=name, tables=foreign_tables)

    def commit_draft(self, draft_path: Path, rollback: ExitStack, *, keep_backup: bool) -> None:
        """Rename `draft_path` to the output path, and push the inverse operation onto `rollback`.

        A replaced file can be restored only if `keep_backup` is true.
        """
        if not self.overwrite or not self.path.exists():
            try:
                self.path.touch(exist_ok=self.overwrite)  # atomic: only one process succeeds
            except FileExistsError:
                raise GeoclustError("output_exists", file=self.name) from None
            rollback.callback(self.path.unlink)
            draft_path.replace(self.path)
            return
        draft_path.chmod(self.path.stat().st_mode)
        backup_path = draft_path.with_name("earlier")
        if keep_backup:
            shutil.copy2(self.path, backup_path)
        draft_path.replace(self.path)
        if keep_backup:
            rollback.callback(backup_path.replace, self.path)


def _delete_sidecar_cache_file(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise GeoclustError("output_cache_not_deleted", file=path, reason=error.strerror) from error


class OutputTransaction(Generic[T]):
    """Files that are written all or none. Each is validated when added, before the fit."""

    def __init__(self, overwrite: bool, input_paths: Iterable[Path]) -> None:
        self._overwrite = overwrite
        self._inputs = list(input_paths)
        self._files: list[_OutputFile[T]] = []
        self._cache_files: list[Path] = []

    @property
    def file_names(self) -> list[str]:
        return [output.name for output in self._files]

    def add_file(self, name: FilePath | None, writers: WritersBySuffix[T]) -> None:
        """Register an output, whose suffix selects one of `writers`. None is ignored."""
        if name is None:
            return
        path = Path(name).expanduser()
        existing_inputs = (input_path for input_path in self._inputs if input_path.exists())
        if path.exists() and any(map(path.samefile, existing_inputs)):
            raise GeoclustError("output_is_input", file=name)
        self._validate_and_register_file(name, writers, self._overwrite, is_update=False)

    def add_in_place_update(self, name: FilePath, writers: WritersBySuffix[T]) -> None:
        """Register an input file that is to be replaced by a modified copy."""
        self._validate_and_register_file(name, writers, overwrite=True, is_update=True)

    def _validate_and_register_file(
        self, name: FilePath, writers: WritersBySuffix[T], overwrite: bool, is_update: bool
    ) -> None:
        path = Path(name).expanduser()
        if (writer := writers.get(path.suffix.lower())) is None:
            raise GeoclustError("output_suffix_unsupported", file=name, suffixes=list(writers))
        if not path.parent.is_dir():
            raise GeoclustError("output_directory_not_found", directory=path.parent, file=path.name)
        if path.is_dir():
            raise GeoclustError("output_is_directory", file=name)
        output = _OutputFile(str(name), path.resolve(), writer, overwrite, is_update)
        if output.path in (registered.path for registered in self._files):
            raise GeoclustError("output_name_repeated", file=name)
        output.check_no_data_loss()
        self._files.append(output)
        if isinstance(writer, SidecarWriter):
            sidecar_name = f"{name}{writer.sidecar_suffix}"
            self.add_file(sidecar_name, {Path(sidecar_name).suffix: writer.write_sidecar})
            cache_file = Path(f"{path}{writer.cache_suffix}")
            if cache_file.exists() and not overwrite:
                raise GeoclustError("output_exists", file=cache_file)
            self._cache_files.append(cache_file)

    def write_and_commit_files(self, data: T) -> None:
        """Write a draft of each file, and commit the drafts only after all are verified."""
        with ExitStack() as temporary_directories, ExitStack() as rollback:
            draft_paths = [
                self._write_draft(output, data, temporary_directories) for output in self._files
            ]
            for output in self._files:
                output.check_no_data_loss()
            for cache_file in self._cache_files:
                _delete_sidecar_cache_file(cache_file)
            for output, draft_path in zip(self._files, draft_paths, strict=True):
                try:
                    output.commit_draft(
                        draft_path, rollback, keep_backup=draft_path is not draft_paths[-1]
                    )
                except OSError as error:
                    raise GeoclustError(
                        "output_not_replaced", file=output.name, reason=error.strerror
                    ) from error
            rollback.pop_all()

    @staticmethod
    def _write_draft(output: _OutputFile[T], data: T, temporary_directories: ExitStack) -> Path:
        """Return the path of a synced draft, in a temporary directory next to the output."""
        try:
            directory = tempfile.TemporaryDirectory(
                prefix=f".geoclust-{output.path.name[:60]}-", dir=output.path.parent
            )
            draft_path = Path(
                temporary_directories.enter_context(directory), "draft" + output.suffix
            )
            output.write(data, draft_path)
            with draft_path.open("rb+") as file:
                os.fsync(file.fileno())
        except (OSError, sqlite3.Error, DataSourceError, DataLayerError) as error:
            raise GeoclustError(
                "output_not_written", file=output.path, reason=str(error)[-200:]
            ) from error
        return draft_path


def write_output(
    data: T,
    name: FilePath,
    writers: WritersBySuffix[T],
    overwrite: bool,
    input_paths: Iterable[Path],
) -> None:
    """Write `data` atomically to the file `name`, whose suffix selects one of `writers`."""
    transaction = OutputTransaction[T](overwrite, input_paths)
    transaction.add_file(name, writers)
    transaction.write_and_commit_files(data)
