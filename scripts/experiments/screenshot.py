"""Takes docs/page.png, the README's picture of the demo. It needs Chromium."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from local_kafka import free_port

from .fleet import COMMAND

PICTURE = Path(__file__).parents[2] / "docs" / "page.png"


@contextmanager
def chromium() -> Iterator[Browser]:
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


def main() -> None:
    address = f"127.0.0.1:{free_port()}"
    command = [COMMAND, "demo", "--events-per-second", "10000", "--listen", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as demo, chromium() as browser:
        try:
            demo.stdout.readline()
            page = browser.new_page(viewport={"width": 1320, "height": 1460})
            page.goto(f"http://{address}")
            page.wait_for_selector("body[data-events]")
            while int(page.get_attribute("body", "data-events")) < 100_000:
                page.wait_for_timeout(500)
            last = page.locator(".constraints").bounding_box()
            top = {"x": 0, "y": 0, "width": 1320, "height": last["y"] + last["height"] + 8}
            page.screenshot(path=PICTURE, full_page=True, clip=top)
        finally:
            demo.terminate()


if __name__ == "__main__":
    main()
