"""Printing errors and warnings on standard error.

With GEOCLUST_MESSAGES=json, as the QGIS plugin sets it, each is one line: the word "message", then
a JSON object with its `kind`, `code`, `params` and `parts`. A part is text, or an `option` with its
`value`.
"""

import json
import os
import sys
from typing import Literal

from geoclust.messages import Diagnostic


def print_diagnostic(kind: Literal["error", "note"], diagnostic: Diagnostic) -> None:
    if os.environ.get("GEOCLUST_MESSAGES") != "json":
        print(f"{kind.capitalize()}: {diagnostic}", file=sys.stderr)
        return
    parts = [
        part if isinstance(part, str) else {"option": part.option, "value": part.value}
        for part in diagnostic.parts
    ]
    message = {"kind": kind, "code": diagnostic.code, "params": diagnostic.params, "parts": parts}
    print("message", json.dumps(message), file=sys.stderr, flush=True)
