"""Tables on a database server, as the destination of a sink or the source of a layer."""

from __future__ import annotations

from dataclasses import dataclass

from qgis.core import (
    QgsDataSourceUri,
    QgsException,
    QgsMapLayer,
    QgsProviderConnectionException,
    QgsProviderRegistry,
)

from .errors import PluginError

FILE_PROVIDERS = ("ogr", "spatialite")


def parse_provider_and_uri(destination: str) -> tuple[str, str]:
    """Return the provider key and the URI of a sink's `destination`, as Processing parses it."""
    prefix, colon, uri = destination.partition(":")
    provider = "postgres" if prefix == "postgis" else prefix
    if colon and provider in QgsProviderRegistry.instance().providerList():
        return provider, uri
    return "ogr", destination


@dataclass(frozen=True)
class DatabaseTable:
    provider: str
    uri: QgsDataSourceUri

    @classmethod
    def from_source(cls, provider: str, source: str) -> DatabaseTable | None:
        """Return None if `source` is a file or a memory layer."""
        if provider in (*FILE_PROVIDERS, "memory"):
            return None
        return cls(provider, QgsDataSourceUri(source))

    @property
    def name(self) -> str:
        """The qualified name. Unlike the URI, it contains no password."""
        return ".".join(filter(None, self._name_parts))

    @property
    def _name_parts(self) -> tuple[str, str, str]:
        return self.uri.database(), self.uri.schema(), self.uri.table()

    def is_possibly_same_table(self, other: DatabaseTable | None) -> bool:
        """Return whether `other` may be the same table.

        The host is ignored, because a server has many aliases. An omitted database or schema is
        the server's default, so it matches any.
        """
        if other is None or other.provider != self.provider:
            return False
        pairs = zip(self._name_parts, other._name_parts)
        return all(not (left and right) or left.lower() == right.lower() for left, right in pairs)

    def is_source_of(self, layer: QgsMapLayer | None) -> bool:
        if layer is None:
            return False
        return self.is_possibly_same_table(self.from_source(layer.providerType(), layer.source()))

    def exists(self) -> bool:
        """Return whether the table exists. Raises `PluginError` if the query fails."""
        metadata = QgsProviderRegistry.instance().providerMetadata(self.provider)
        try:
            connection = metadata.createConnection(self.uri.uri(False), {})
            tables = connection.tables(self.uri.schema())
        except (QgsProviderConnectionException, QgsException):  # their text can contain a password
            raise PluginError(
                f"Could not check whether the table {self.name} exists. Check the database "
                "connection, or choose a file as the destination."
            ) from None
        return self.uri.table().lower() in (table.tableName().lower() for table in tables)
