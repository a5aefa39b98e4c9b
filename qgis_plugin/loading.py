"""Adding a result's layers to the project, and refreshing layers whose source was replaced."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from pathlib import Path

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsDataProvider,
    QgsFeatureRenderer,
    QgsLayerTreeGroup,
    QgsMapLayer,
    QgsPalettedRasterRenderer,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingLayerPostProcessorInterface,
    QgsProject,
    QgsRasterLayer,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QObject, Qt, QThread, pyqtSignal, pyqtSlot

from .layers import get_source_path, get_table_name, is_same_file


class _MainThreadExecutor(QObject):
    """Runs callbacks on the main thread.

    Only that thread may modify the project's layers, and reloads on two threads can deadlock.
    """

    _callback_submitted = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__()
        connection_type = Qt.ConnectionType.BlockingQueuedConnection
        self._callback_submitted.connect(self._run_callback, connection_type)

    def run_blocking(self, callback: Callable[[], object]) -> None:
        if QThread.currentThread() == self.thread():
            callback()
        else:
            self._callback_submitted.emit(callback)

    @pyqtSlot(object)
    def _run_callback(self, callback: Callable[[], object]) -> None:
        callback()


_main_thread = _MainThreadExecutor()


def reset_pooled_connections(uri: str) -> None:
    """Make QGIS reopen `uri`. It pools connections by name, so they outlive a replaced file."""
    _main_thread.run_blocking(lambda: QgsVectorLayer(uri, "", "ogr").reload())


def find_vector_layers(
    project: QgsProject | None, path: str, table: str = ""
) -> list[QgsVectorLayer]:
    """Return the layers of `project` whose source is `path`, and `table` if that is not empty."""
    layers = project.mapLayers().values() if project else []
    return [
        layer
        for layer in layers
        if isinstance(layer, QgsVectorLayer)
        and is_same_file(get_source_path(layer), path)
        and (not table or get_table_name(layer).lower() == table.lower())
    ]


def _reopen_data_source(layer: QgsMapLayer) -> None:
    options = QgsDataProvider.ProviderOptions()
    layer.setDataSource(layer.source(), layer.name(), layer.providerType(), options)


def reload_and_restyle_vector_layer(
    layer: QgsVectorLayer, renderer: QgsFeatureRenderer | None = None
) -> None:
    """Reload `layer`. If it is styled by region, apply `renderer` or else its stored style."""

    def reload_layer() -> None:
        _reopen_data_source(layer)
        layer.reload()
        old_renderer = layer.renderer()
        is_categorized = isinstance(old_renderer, QgsCategorizedSymbolRenderer)
        # Any other renderer was chosen by the user, and has no categories of the previous result.
        if is_categorized and old_renderer.classAttribute() == "region":
            if renderer:
                layer.setRenderer(renderer.clone())
            else:
                layer.loadDefaultStyle()
        layer.triggerRepaint()

    _main_thread.run_blocking(reload_layer)


def _apply_color_table(layer: QgsRasterLayer) -> None:
    """Style `layer` with the region colors and names that are stored with its file."""
    provider = layer.dataProvider()
    classes = QgsPalettedRasterRenderer.colorTableToClassData(provider.colorTable(1))
    if region_classes := [entry for entry in classes if entry.color.alpha()]:
        layer.setRenderer(QgsPalettedRasterRenderer(provider, 1, region_classes))


def reload_and_restyle_raster_layers(project: QgsProject | None, path: str) -> bool:
    """Reload the layers of `project` that read the GeoTIFF `path`. Return whether there are any."""
    layers = project.mapLayers().values() if project else []
    raster_layers = [
        layer
        for layer in layers
        if isinstance(layer, QgsRasterLayer) and is_same_file(get_source_path(layer), path)
    ]

    def reload_layers() -> None:
        # When GDAL closes the previous file, it may overwrite the new sidecar with the old legend.
        sidecar_path = Path(f"{path}.aux.xml")
        sidecar_content = sidecar_path.read_bytes()
        for layer in raster_layers:
            layer.dataProvider().reloadData()
        sidecar_path.write_bytes(sidecar_content)
        for layer in raster_layers:
            renderer = layer.renderer()
            is_paletted = isinstance(renderer, QgsPalettedRasterRenderer)
            is_styled_by_region = is_paletted and renderer.usesBands() == [1]
            _reopen_data_source(layer)
            if is_styled_by_region:
                _apply_color_table(layer)
            layer.triggerRepaint()

    if raster_layers:
        _main_thread.run_blocking(reload_layers)
    return bool(raster_layers)


class LayerGroup:
    """The layer tree group of one run. Its node is created when the first layer is inserted."""

    def __init__(self, title: str) -> None:
        self.title = title
        self._node: QgsLayerTreeGroup | None = None
        self._rank_by_layer_id: dict[str, int] = {}

    def insert_layer(self, layer: QgsMapLayer, rank: int, project: QgsProject) -> None:
        """Move `layer` into the group, above the layers with a higher `rank`."""
        root = project.layerTreeRoot()
        if self._node is None:
            self._node = self._create_uniquely_named_group_node(root)
        old_node = root.findLayer(layer.id())
        self._rank_by_layer_id[layer.id()] = rank
        ranks = [self._rank_by_layer_id[layer_id] for layer_id in self._node.findLayerIds()]
        indices_below = (index for index, sibling_rank in enumerate(ranks) if sibling_rank > rank)
        new_node = self._node.insertLayer(next(indices_below, len(ranks)), layer)
        new_node.setExpanded(rank == 0)  # the layers have the same legend
        old_node.parent().removeChildNode(old_node)

    def _create_uniquely_named_group_node(self, root: QgsLayerTreeGroup) -> QgsLayerTreeGroup:
        """Make `title` unique, and return a new group of that name in the layer tree."""
        titles = (self.title if number == 1 else f"{self.title} {number}" for number in count(1))
        self.title = next(title for title in titles if root.findGroup(title) is None)
        results_group_name = ProcessingConfig.getSetting(ProcessingConfig.RESULTS_GROUP_NAME)
        parent = root.findGroup(results_group_name) if results_group_name else None
        return (root if parent is None else parent).insertGroup(0, self.title)


class LayerPostProcessor(QgsProcessingLayerPostProcessorInterface):
    """Styles, groups and names a loaded layer. Processing itself ignores a stored style."""

    def __init__(
        self,
        name: str,
        renderer: QgsFeatureRenderer | None,
        group: LayerGroup | None,
        rank: int,
        project: QgsProject,
    ) -> None:
        super().__init__()
        self.name = name
        self.renderer = renderer
        self.group = group
        self.rank = rank
        self.project = project

    def postProcessLayer(
        self, layer: QgsMapLayer, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> None:
        if isinstance(layer, QgsRasterLayer):
            _apply_color_table(layer)
        elif self.renderer:
            layer.setRenderer(self.renderer.clone())
        if self.group:
            self.group.insert_layer(layer, self.rank, self.project)
            layer.setName(f"{self.name} ({self.group.title})")
        layer.triggerRepaint()

    def load_on_completion(self, uri: str, output_name: str, context: QgsProcessingContext) -> None:
        """Register `uri` to be loaded and post-processed when the algorithm finishes."""
        details = QgsProcessingContext.LayerDetails(self.name, self.project, output_name)
        details.forceName = True
        details.setPostProcessor(self)
        _post_processors.append(self)
        context.addLayerToLoadOnCompletion(uri, details)


# Prevents garbage collection: QGIS keeps no reference to the Python objects.
_post_processors: list[LayerPostProcessor] = []
