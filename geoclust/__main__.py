"""The entry point of the `geoclust` command."""

import gc
import io
import sys

from geoclust.cli.commands import main


def run_program() -> None:
    # The libraries allocate a million long-lived objects. Scanning them for garbage, during the
    # imports and again at exit, would take a fifth of a short run.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may not encode a column's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main(prog_name="geoclust")
    finally:
        gc.freeze()


if __name__ == "__main__":
    run_program()
