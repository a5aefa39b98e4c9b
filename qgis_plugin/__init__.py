"""The QGIS Processing provider for geoclust.

The plugin contains no regionalization code: it runs `python -m geoclust` in a private virtual
environment, because geoclust's dependencies conflict with the libraries that QGIS has loaded.
It must run on Python 3.9.
"""

from __future__ import annotations


def classFactory(iface: object) -> object:
    from .provider import Plugin

    return Plugin()
