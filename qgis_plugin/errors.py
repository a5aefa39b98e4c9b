"""The plugin's exceptions. Each algorithm converts them to `QgsProcessingException`."""


class PluginError(Exception):
    """An error that stops the algorithm. Its message is shown to the user."""


class CanceledError(PluginError):
    def __init__(self) -> None:
        super().__init__("Cancelled.")


class ProcessError(PluginError):
    """A subprocess failed without a geoclust diagnostic. The message has no final period."""
