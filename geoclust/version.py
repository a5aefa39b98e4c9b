"""The version number, which the build and the kernel cache read."""

__version__ = "0.4.0"
