"""Make the README's picture from a demo's drift report: python tools/screenshot.py DEMO_FOLDER"""

import io
import shutil
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).resolve().parent.parent / "docs" / "drift-report.png"

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    page.goto((Path(sys.argv[1]).resolve() / "reports" / "drift-1" / "drift.html").as_uri())
    card = page.locator("#first li").first.bounding_box()
    shot = page.screenshot(
        full_page=True, clip={"x": 0, "y": 0, "width": 1280, "height": card["y"] + card["height"] + 8}
    )
    Image.open(io.BytesIO(shot)).convert("RGB").quantize(128).save(PICTURE, optimize=True)
