"""Drivers for Chromium and Firefox with one interface, and helpers that read a page's pixels."""

import base64
import io
from contextlib import closing

import numpy as np
from PIL import Image

PHONE_VIEWPORT = (390, 800)
_SCREEN_POINT_SCRIPT = """([lon, lat]) => {
  const point = geoclustMap.latLngToContainerPoint([lat, lon]);
  const rect = geoclustMap.getContainer().getBoundingClientRect();
  return [rect.left + point.x, rect.top + point.y];
}"""
_CANVAS_RGBA_SCRIPT = """([x, y]) => {
  const canvas = document.querySelector("canvas.shapes");
  const rect = canvas.getBoundingClientRect();
  const scale = canvas.width / rect.width;
  return [...canvas.getContext("2d")
    .getImageData((x - rect.left) * scale, (y - rect.top) * scale, 1, 1).data];
}"""


def locate_unit(page, frame, row):
    """Return the viewport coordinates [x, y] of a point inside the geometry at `row`."""
    point = frame.geometry.iloc[[row]].to_crs(4326).iloc[0].representative_point()
    return page.evaluate(_SCREEN_POINT_SCRIPT, [point.x, point.y])


def read_canvas_color(page, point):
    """Return the hex color of the map's canvas at `point`, or "translucent" if it is not opaque."""
    *rgb, alpha = page.evaluate(_CANVAS_RGBA_SCRIPT, point)
    return "#" + bytes(rgb).hex() if alpha == 255 else "translucent"


def read_canvas_rgb(page, point):
    """Return the red, green and blue of the map's canvas at `point`, ignoring alpha."""
    return page.evaluate(_CANVAS_RGBA_SCRIPT, point)[:3]


def decode_png(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB")).astype(int)


def compute_color_mask(image, hex_color):
    """Return a mask of the pixels that differ from `hex_color` by at most 3 in every channel."""
    return np.abs(image - list(bytes.fromhex(hex_color[1:]))).max(axis=-1) <= 3


class BrowserDriver:
    def get_visible_text(self, selector):
        """Return the whitespace-normalized text of the first match, or "" if it is not visible."""
        script = """selector => {
          const element = document.querySelector(selector);
          return element?.checkVisibility() ? element.innerText : "";
        }"""
        return " ".join(self.evaluate(script, selector).split())

    def render_printout(self):
        """Print to PDF, and return the first page as an RGB array and the text of all pages."""
        import pypdfium2  # not installed where only tests/test_lowest.py runs

        with closing(pypdfium2.PdfDocument(self.print_to_pdf())) as document:
            image = document[0].render(scale=96 / 72).to_pil()  # 96 dpi; a PDF unit is 1/72 inch
            first_page = np.asarray(image.convert("RGB")).astype(int)
            text = " ".join(page.get_textpage().get_text_bounded() for page in document)
        return first_page, " ".join(text.split())


class ChromiumDriver(BrowserDriver):
    def __init__(self, page):
        self.evaluate = page.evaluate
        self.press_key = page.keyboard.press
        self.type_text = page.keyboard.type
        self.click_at = page.mouse.click
        self.take_screenshot = page.screenshot
        self.print_to_pdf = page.pdf


class FirefoxDriver(BrowserDriver):
    def __init__(self, marionette, path):
        self.marionette = marionette
        marionette.navigate(path.as_uri())

    def evaluate(self, function, argument=None):
        script = f"return ({function})(arguments[0])"
        return self.marionette.execute_script(script, [argument], sandbox=None)

    def press_key(self, shortcut):
        """Press a key or a combination in Playwright's notation, such as "Shift+Tab"."""
        from marionette_driver.keys import Keys

        names = [name.upper().replace("ARROW", "ARROW_") for name in shortcut.split("+")]
        keys = [getattr(Keys, name) for name in names]
        sequence = self.marionette.actions.sequence("key", "keyboard")
        for key in keys:
            sequence.key_down(key)
        for key in reversed(keys):
            sequence.key_up(key)
        sequence.perform()

    def type_text(self, text):
        self.marionette.actions.sequence("key", "keyboard").send_keys(text).perform()

    def click_at(self, x, y):
        mouse = self.marionette.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(round(x), round(y)).click().perform()

    def take_screenshot(self):
        return self.marionette.screenshot(format="binary", full=False)

    def print_to_pdf(self):
        return base64.b64decode(self.marionette._send_message("WebDriver:Print", {}, key="value"))
