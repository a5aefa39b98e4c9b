"""Runs the walk-throughs, and updates their output blocks and images.

    python -m tools.walkthroughs

It needs Chromium. Afterwards, check that the prose of each page still matches its output.
"""

import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

from click.testing import CliRunner
from PIL import Image

from geoclust.cli.commands import main

ROOT = Path(__file__).parent.parent
WALKTHROUGH_PATHS = sorted(ROOT.glob("docs/walkthroughs/*.md"))
STEP_PATTERN = re.compile(
    r"```bash\n(?P<command>geoclust [^`]*)```\n\n```text\n(?P<output>[^`]*)```"
)
IMAGE_PATTERN = re.compile(r"\]\(\.\./images/(.+?)\)")


def parse_command_arguments(command: str) -> list[str]:
    """Return the arguments of the shell `command`, without the program name."""
    return shlex.split(command.replace("\\\n", ""))[1:]


def capture_cli_output(arguments: Sequence[str]) -> str:
    """Run the CLI, and return its stdout and stderr without the first run's compilation line."""
    output = CliRunner().invoke(main, arguments, catch_exceptions=False).output
    lines = [line for line in output.splitlines() if not line.startswith("Compiling kernels")]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _render_updated_step(step: re.Match[str]) -> str:
    """Return the Markdown of `step`, with the command's current output."""
    output = capture_cli_output(parse_command_arguments(step["command"]))
    return f"```bash\n{step['command']}```\n\n```text\n{output}```"


def _save_committee_screenshots() -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 780})
        page.goto(Path("committee.html").resolve().as_uri())
        page.wait_for_timeout(500)
        page.screenshot(path="committee.png")
        page.get_by_placeholder("Find by id").fill("5")
        page.keyboard.press("Enter")
        page.wait_for_timeout(1500)  # the map pans to the unit
        page.screenshot(path="committee-5.png")


def _save_quantized_image(name: str) -> None:
    """Save the image `name` to docs/images with a 256-color palette, which suffices for a map."""
    with Image.open(name) as image:
        quantized = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    quantized.save(ROOT / "docs/images" / name, optimize=True)


def update_walkthrough(page: Path) -> None:
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        Path("data").symlink_to(ROOT / "data")
        text = STEP_PATTERN.sub(_render_updated_step, page.read_text("utf-8"))
        page.write_text(text, "utf-8")
        if Path("committee.html").exists():
            _save_committee_screenshots()
        for name in IMAGE_PATTERN.findall(text):
            _save_quantized_image(name)


if __name__ == "__main__":
    for page in WALKTHROUGH_PATHS:
        update_walkthrough(page)
