"""Takes docs/page.png, the README's picture of the demo. It needs Chromium."""

import shutil
import subprocess
from pathlib import Path

from playwright.sync_api import sync_playwright

from local_kafka import free_port

from .fleet import COMMAND

PICTURE = Path(__file__).parents[2] / "docs" / "page.png"


def main() -> None:
    command = [
        COMMAND,
        "demo",
        "--events-per-second",
        "10000",
        "--listen",
        f"127.0.0.1:{free_port()}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as demo, sync_playwright() as playwright:
        try:
            demo.stdout.readline()
            quiet = ["--disable-background-networking", "--disable-component-update"]
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=quiet
            )
            page = browser.new_page(viewport={"width": 1320, "height": 1215})
            page.goto(f"http://{command[-1]}")
            page.wait_for_selector("body[data-events]")
            while int(page.get_attribute("body", "data-events")) < 100_000:
                page.wait_for_timeout(500)
            page.screenshot(path=PICTURE)
        finally:
            demo.terminate()


if __name__ == "__main__":
    main()
