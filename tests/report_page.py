"""Reads what the page of `memhook report` shows, and finds places to click on it."""

import re
import shlex

from harness import memhook_json


def number_in(title):
    return int(re.match(r"[\d,]+", title)[0].replace(",", ""))


def moment(page):
    """The bytes and the time of the moment that is shown."""
    title = page.locator("#moment-title").get_attribute("title")
    return number_in(title), int(title.split()[-2])


def table(page):
    """The name, bytes and blocks of each row, in the page's order."""
    rows = page.locator("#table tbody tr").evaluate_all(
        "rows => rows.map(row => [row.querySelector('.name').textContent,"
        " row.cells[0].title, row.cells[2].textContent])"
    )
    return [(name, number_in(size), number_in(blocks)) for name, size, blocks in rows]


def rows_of_top(log, *filters, key="line"):
    rows = memhook_json("top", log, "--by", key, "--limit", 0, *filters)["rows"]
    prefixes = {False: "", True: "in a thread started at "}
    return sorted((prefixes[it["inherited"]] + it["name"], it["bytes"], it["count"]) for it in rows)


def chart(page, device):
    found = page.locator(".chart", has=page.get_by_role("heading", name=device, exact=True))
    found.scroll_into_view_if_needed()
    return found


def place(page, device, across, down=0.5):
    box = chart(page, device).locator(".u-over").bounding_box()
    return box["x"] + box["width"] * across, box["y"] + box["height"] * down


def click_on(page, device, across):
    page.mouse.click(*place(page, device, across))


def double_click_on(page, device, across):
    if page.context.browser.browser_type.name == "chromium":
        page.mouse.dblclick(*place(page, device, across))
    else:
        # Firefox's driver sends two single clicks, which the browser never joins.
        click_on(page, device, across)
        chart(page, device).locator(".u-over").dispatch_event("dblclick")


def drag(page, device, start, end):
    page.mouse.move(*place(page, device, start))
    page.mouse.down()
    page.mouse.move(*place(page, device, end), steps=4)
    page.mouse.up()


def bytes_by_the_command_on_show(page):
    program, *arguments = shlex.split(page.locator("#command").text_content())
    assert program == "memhook"
    return sum(row["bytes"] for row in memhook_json(*arguments, "--limit", 0)["rows"])
