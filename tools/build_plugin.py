"""Builds the QGIS plugin's zip, with geoclust's wheel inside.

Run: python3 tools/build_plugin.py. It needs only Python 3.11 with pip, not an installed geoclust.
"""

import argparse
import configparser
import io
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PLUGIN_PACKAGE = "geoclust_qgis"  # the top-level directory in the zip


def _render_metadata(version: str, contact: dict[str, str]) -> str:
    """Return the content of metadata.txt, with `version` and the entries of `contact` added."""
    metadata = configparser.ConfigParser(interpolation=None)
    metadata.optionxform = str  # type: ignore[assignment, method-assign]
    metadata.read(ROOT / "qgis_plugin/metadata.txt", "utf-8")
    metadata["general"].update({"version": version, **contact})
    buffer = io.StringIO()
    metadata.write(buffer, space_around_delimiters=False)
    return buffer.getvalue()


def build_plugin_zip(output_directory: Path, contact: dict[str, str]) -> Path:
    """Write the zip to `output_directory` and return its path. `contact` extends its metadata."""
    output_directory.mkdir(parents=True, exist_ok=True)
    suffixes = ("py", "json", "svg")
    plugin_files = [file for suffix in suffixes for file in ROOT.glob(f"qgis_plugin/*.{suffix}")]
    with tempfile.TemporaryDirectory() as wheel_directory:
        pip_wheel = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps"]
        subprocess.run([*pip_wheel, "-w", wheel_directory, ROOT], check=True)
        (wheel,) = Path(wheel_directory).glob("*.whl")
        version = wheel.name.split("-")[1]
        path = output_directory / f"{PLUGIN_PACKAGE}-{version}.zip"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted([*plugin_files, ROOT / "LICENSE", wheel]):
                archive.write(file, f"{PLUGIN_PACKAGE}/{file.name}")
            archive.write(ROOT / "docs/qgis.md", f"{PLUGIN_PACKAGE}/README.md")
            archive.writestr(f"{PLUGIN_PACKAGE}/metadata.txt", _render_metadata(version, contact))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Write geoclust_qgis-VERSION.zip. The official plugin repository needs "
        "--repository and --email."
    )
    parser.add_argument("--repository", help="public address of the code, its homepage and tracker")
    parser.add_argument("--email", help="address of the person who uploads the plugin")
    parser.add_argument(
        "--output-directory", type=Path, default=ROOT / "dist", help="by default, dist"
    )
    arguments = parser.parse_args()
    contact = {"email": arguments.email} if arguments.email else {}
    if arguments.repository:
        contact |= {
            "repository": arguments.repository,
            "homepage": arguments.repository,
            "tracker": f"{arguments.repository}/issues",
        }
    print(build_plugin_zip(arguments.output_directory, contact))
    if not (arguments.repository and arguments.email):
        print("It installs from ZIP as it is; to upload it, give --repository and --email.")


if __name__ == "__main__":
    main()
