"""The size of a long run's page, and how soon a browser has drawn it."""

import shutil
import statistics
from pathlib import Path

from bench_timing import LOG, recorded
from harness import account, memhook, memhook_json
from playwright.sync_api import sync_playwright


def page(rounds):
    recorded(["./churn", "1", "50000000"])
    heap = account(memhook_json("summary", LOG), "cpu", "heap")
    file = Path("page.html").absolute()
    memhook("report", LOG, "-o", file)

    def drawn_ms():
        with browser.new_page() as tab:
            tab.goto(file.as_uri())
            root = tab.wait_for_selector("html[data-drawn-ms]")
            return int(root.get_attribute("data-drawn-ms"))

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        median_ms = statistics.median(drawn_ms() for _ in range(rounds))
    print(
        f"page of {heap['allocations'] + heap['frees']:,} events: "
        f"{file.stat().st_size / 1e6:.2f} MB, drawn in {median_ms} ms"
    )
