"""`memhook report`, in headless Chromium. Its figures are held against the command line's."""

import contextlib
import re
import shutil
import sys

import pytest
from harness import (
    GIB,
    MIB,
    PROGRAMS,
    Recorded,
    account,
    assignments,
    call,
    line_of,
    memhook,
    memhook_json,
    on_host,
    preloaded,
)
from playwright.sync_api import expect, sync_playwright

PHASES = PROGRAMS / "report_phases.c"
HOSTILE = "</script></title><img src=x onerror=alert(1)>\"'&amp;{}<!--\x1b[31m\u202e"
HOSTILE_AS_SHOWN = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u{202e}")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens a log's page offline. In the end, it must have fetched nothing and had no error."""
    trouble = []

    def open_page(log, *filters, width=1280, **options):
        file = tmp_path / "report.html"
        memhook("report", log, "-o", file, *filters, cwd=tmp_path)
        viewport = {"width": width, "height": 800}
        context = browser.new_context(offline=True, viewport=viewport, **options)
        page = contexts.enter_context(context).new_page()
        page.on("request", lambda it: it.url == file.as_uri() or trouble.append(it.url))
        page.on("console", lambda it: it.type != "error" or trouble.append(it.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append("a script ran"), dialog.dismiss()))
        page.goto(file.as_uri())
        if options.get("java_script_enabled", True):
            page.wait_for_selector("html[data-drawn-ms]", timeout=60_000)
        return page

    with contextlib.ExitStack() as contexts:
        yield open_page
    assert trouble == []


@pytest.fixture(scope="module")
def phases(program, tmp_path_factory):
    log = tmp_path_factory.mktemp("phases")
    return Recorded(log, call([program(PHASES.name)], env=preloaded(log)))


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


def share_of_run(recorded, size):
    """How far into the run the first block of this size was allocated."""
    rows = memhook_json("timeline", recorded.log, "--min-bytes", MIB)["rows"]
    time_ns = next(row["time_ns"] for row in rows if row["delta_bytes"] == size)
    return time_ns / recorded.summary()["duration_ns"]


def test_the_first_screen_has_the_answer_even_without_scripts(phases, open_report):
    page = open_report(phases.log, java_script_enabled=False)
    peak = page.locator(".card .peak span")
    assert number_in(peak.get_attribute("title")) == phases.account("cpu", "heap")["peak_bytes"]
    first_line = page.locator(".top-lines tr").first
    expect(first_line).to_contain_text(line_of(PHASES, "/* spike */"))
    expect(first_line).to_contain_text("200.0 MiB")
    expect(first_line).to_contain_text("malloc(200 * MIB)")
    assert max(part.bounding_box()["y"] for part in (peak, first_line)) < 400
    expect(page.locator(".verdict")).to_have_count(0)
    expect(page.locator(".growing tbody .name")).to_have_text([line_of(PHASES, "/* leak */")])


def test_peak_end_and_clicked_moments_equal_top(phases, open_report):
    page = open_report(phases.log)
    assert sorted(table(page)) == rows_of_top(phases.log)
    page.click("#at-end")
    assert sorted(table(page)) == rows_of_top(phases.log, "--at", "end")

    warm = share_of_run(phases, 2 * MIB)
    for across, size in [(warm - 0.02, 40 * MIB), (warm + 0.02, 60 * MIB)]:
        page.mouse.click(*place(page, "cpu", across))
        shown_bytes, time_ns = moment(page)
        assert shown_bytes == size
        assert time_ns / phases.summary()["duration_ns"] == pytest.approx(across, abs=0.005)
        assert sorted(table(page)) == rows_of_top(phases.log, "--at", f"{time_ns}ns")
    page.click("#at-peak")
    page.click("#later")
    assert moment(page)[0] < 41 * MIB
    page.click("#earlier")
    assert moment(page)[0] == phases.account("cpu", "heap")["peak_bytes"]


def test_a_spike_of_microseconds_is_drawn_and_can_be_clicked(phases, open_report):
    page = open_report(phases.log)
    page.click("#at-end")
    across = share_of_run(phases, 200 * MIB)
    blue_columns = chart(page, "cpu").evaluate(
        """chart => {
            const [canvas, plot] = ['canvas', '.u-over'].map(part => chart.querySelector(part));
            const row = canvas.getContext('2d').getImageData(
                plot.offsetLeft, plot.offsetTop + plot.offsetHeight / 10, plot.offsetWidth, 1).data;
            const columns = [...Array(plot.offsetWidth).keys()];
            const isBlue = x => row[4 * x + 3] > 60 && row[4 * x + 2] - row[4 * x] > 80;
            return columns.filter(isBlue).map(x => x / plot.offsetWidth);
        }"""
    )
    assert blue_columns and blue_columns == pytest.approx([across] * len(blue_columns), abs=0.005)
    page.mouse.click(*place(page, "cpu", across))
    assert table(page)[0] == (line_of(PHASES, "/* spike */"), 200 * MIB, 1)


def test_dragging_and_ranges_zoom(phases, open_report):
    page = open_report(phases.log)
    before, warm = moment(page), share_of_run(phases, 2 * MIB)
    page.mouse.move(*place(page, "cpu", warm - 0.02))
    page.mouse.down()
    page.mouse.move(*place(page, "cpu", warm + 0.02), steps=4)
    page.mouse.up()
    expect(page.locator("#window")).to_contain_text(" to ")
    assert moment(page) == before
    for across, size in [(0.1, 40 * MIB), (0.9, 60 * MIB)]:
        page.mouse.click(*place(page, "cpu", across))
        assert moment(page)[0] == size
    page.click("#zoom-out")
    expect(page.locator("#window")).to_be_empty()

    page.mouse.move(*place(page, "Ranges", warm + 0.02))
    expect(page.locator("#tip div").first).to_have_text("warm")
    page.mouse.click(*place(page, "Ranges", warm + 0.02))
    for across in (0.05, 0.95):
        page.mouse.click(*place(page, "cpu", across))
        assert moment(page)[0] == 60 * MIB


def test_the_flame_graph_is_searched_and_zoomed_and_the_table_sorted(phases, open_report):
    page = open_report(phases.log)
    frames = page.locator(".frame")
    whole, weights = frames.first, frames.filter(has_text="load_weights")
    share = weights.bounding_box()["width"] / whole.bounding_box()["width"]
    assert share == pytest.approx(40 * MIB / moment(page)[0], abs=0.002)

    page.fill("#search", "LOAD_w")
    expect(page.locator(".frame.match")).to_have_text([re.compile("^load_weights")])
    expect(page.locator("#matched")).to_have_text("40.00 MiB (17%) match")
    assert table(page) == [(line_of(PHASES, "/* weights */"), 40 * MIB, 1)]
    page.fill("#search", "")
    weights.click()
    assert weights.bounding_box()["width"] == whole.bounding_box()["width"]
    expect(frames.filter(has_text="serve")).to_have_count(0)
    whole.click()
    expect(frames.filter(has_text="serve").first).to_be_visible()

    rows = table(page)
    assert len(rows) == 3
    for heading, column in [("blocks", 2), ("size", 1)]:
        for is_descending in (True, False):
            page.get_by_role("button", name=heading).click()
            figures = [row[column] for row in table(page)]
            assert figures == sorted((row[column] for row in rows), reverse=is_descending)
    page.select_option("#group", "function")
    assert sorted(table(page)) == rows_of_top(phases.log, key="function")


def test_a_stretch_of_the_run_has_its_own_peak(phases, open_report):
    to_ns = int((share_of_run(phases, 2 * MIB) + 0.05) * phases.summary()["duration_ns"])
    filters = ["--from", f"{to_ns - 1000}ns", "--to", f"{to_ns}ns"]
    page = open_report(phases.log, *filters)
    assert moment(page) == (60 * MIB, to_ns - 1000)
    expect(page.locator("h1")).to_contain_text("shown from")
    assert sorted(table(page)) == rows_of_top(phases.log, *filters)


def test_light_dark_and_narrow(phases, open_report):
    def brightness(page):
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return max(map(int, re.findall(r"\d+", colour)))

    assert brightness(open_report(phases.log, color_scheme="light")) > 200
    page = open_report(phases.log, color_scheme="dark", width=400)
    assert brightness(page) < 50
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    page.click("#theme")
    assert brightness(page) > 200


def test_pytorch_running_out_of_memory(simgpu, open_report, tmp_path):
    log, script = tmp_path / "log", PROGRAMS / "report_train.py"
    env = simgpu.env | {"SIMGPU_MEM_MB": 1536, "SIMGPU_STATE": tmp_path / "state"}
    ran = memhook("run", "-q", "-o", log, "--no-host", sys.executable, script, env=env, status=1)
    assert "OutOfMemoryError" in ran.stderr
    page = open_report(log)
    verdict = page.locator(".verdict h2").first
    expect(verdict).to_be_in_viewport()
    assert verdict.text_content() == memhook("summary", log).stdout.splitlines()[0]
    expect(page.locator(".top-lines tr").first).to_be_in_viewport()

    expect(page.locator("#moment-title")).to_contain_text(re.compile("cuda:0 torch .* failed"))
    assert sorted(table(page)) == rows_of_top(log, "--at", "oom")
    page.select_option("#group", "operator")
    assert sorted(table(page)) == rows_of_top(log, "--at", "oom", key="operator")
    page.select_option("#account", label="cuda:0 driver")
    at_failure = rows_of_top(log, "--at", "oom", "--layer", "driver", key="operator")
    assert sorted(table(page)) == at_failure
    page.click("#at-peak")
    assert (
        moment(page)[0] == account(memhook_json("summary", log), "cuda:0", "driver")["peak_bytes"]
    )
    page.locator(".failures button").last.click()
    expect(page.locator("#moment-title")).to_contain_text("failed")

    expect(chart(page, "cuda:0").locator(".sampled")).to_have_count(2)
    expect(page.locator(".frame.own").filter(has_text="train_step").first).to_be_visible()
    expect(page.locator(".frame.native")).to_have_count(1)
    page.check("#native")
    assert page.locator(".frame.native").count() > 10


def test_each_rank_and_process_can_be_chosen(cuda_program, simgpu, open_report, tmp_path):
    log, steps = tmp_path / "log", cuda_program("watch_steps.c")
    launch = """for rank in 0 1 2; do
        echo gpu $((100 + rank))000000 | RANK=$rank CUDA_VISIBLE_DEVICES=$((rank % 2)) "$0" &
    done; wait"""
    call(["sh", "-c", launch, steps], env=preloaded(log) | simgpu.env | {"SIMGPU_DEVICES": 2})
    page = open_report(log)
    expect(page.locator(".chart h3")).to_have_text(["cuda:0", "cuda:1", "cpu"])
    for rank in range(3):
        page.select_option("#scope", label=f"rank {rank}")
        expect(page.locator(".chart h3")).to_have_text([f"cuda:{rank % 2}", "cpu"])
        peak = page.locator(".card:visible .peak span").first.get_attribute("title")
        assert number_in(peak) == moment(page)[0] == (100 + rank) * 1_000_000
        assert sorted(table(page)) == rows_of_top(log, "--rank", rank)
    page.locator(".processes button").nth(1).click()
    assert moment(page)[0] == 101_000_000


def test_processes_with_one_pid_on_two_hosts_keep_their_own_ranges(program, open_report, tmp_path):
    log = tmp_path / "log"
    for rank, host in enumerate(["node-a", "node-b"]):
        variables = assignments(preloaded(log) | {"SLURM_JOB_ID": 7, "RANK": rank})
        as_pid_1 = ["unshare", "--pid", "--fork", "env", *variables]
        call([*on_host(host), *as_pid_1, program(PHASES.name)])
    assert [process["pid"] for process in memhook_json("summary", log)["processes"]] == [1, 1]
    expect(chart(open_report(log), "Ranges").locator(".dim")).to_have_text("of node-a process 1")


def test_a_killed_process_and_a_cut_log_are_said_so(cuda_program, simgpu, record, open_report):
    recorded = record(cuda_program("watch_steps.c"), env=simgpu.env, input="churn 100000\n")
    (file,) = recorded.log.iterdir()
    file.write_bytes(file.read_bytes()[:-1000])
    expect(open_report(file).locator(".warnings")).to_contain_text("was cut")
    killed = record("sh", "-c", "kill -9 $$", status=-9)
    expect(open_report(killed.log).locator("h1")).to_contain_text("cut off")


def test_a_run_without_allocations_has_a_page(record, open_report):
    page = open_report(record("true", env={"MEMHOOK_HOST": 0}).log)
    expect(page.get_by_text("No allocation was recorded.")).to_be_visible()
    expect(page.locator("#explorer")).to_be_hidden()


def test_hostile_names_stay_text(record, open_report):
    recorded = record(sys.executable, PROGRAMS / "report_names.py", HOSTILE)
    page = open_report(recorded.log)
    line = f"/app/{HOSTILE_AS_SHOWN}.py:1"
    expect(page.locator(".top-lines .name").first).to_have_text(line)
    assert table(page)[0][0] == line
    page.locator(".frame.own").filter(has_text=HOSTILE_AS_SHOWN).first.hover()
    expect(page.locator("#tip div").first).to_have_text(HOSTILE_AS_SHOWN)
    page.mouse.move(*place(page, "Ranges", 0.95))
    expect(page.locator("#tip div").first).to_have_text(HOSTILE_AS_SHOWN + "\\xff")
    page.fill("#search", "<img src=x")
    assert [row[0] for row in table(page)] == [line]
    page.mouse.click(*place(page, "cpu", 0.95))
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("script")).to_have_count(2)

    named = record("sh", "-c", f": {HOSTILE[:45]!r}; /bin/true; :")
    page = open_report(named.log)
    assert "</title><img" in page.title()
    for part in ("h1", "#scope", ".processes"):
        expect(page.locator(part).first).to_contain_text("</script></title><img")
    expect(page.locator("img")).to_have_count(0)


def test_more_stacks_than_fit_leave_the_page_small_and_the_lines_exact(
    program, record, open_report, tmp_path
):
    recorded = record(program("report_stacks.c"))
    page = open_report(recorded.log)
    assert (tmp_path / "report.html").stat().st_size < 10_000_000
    assert sorted(table(page)) == rows_of_top(recorded.log)
    expect(page.locator(".frame").filter(has_text="small stacks").first).to_be_visible()
    for across in (0.3, 0.6):
        page.mouse.click(*place(page, "cpu", across))
        assert 0 < sum(row[1] for row in table(page)) == moment(page)[0] < GIB


def test_bad_input_is_refused_and_nothing_is_lost(phases, tmp_path):
    (log,) = phases.log.iterdir()
    earlier, foreign, content = tmp_path / "earlier.html", tmp_path / "notes", log.read_bytes()
    earlier.write_text("an earlier page")
    foreign.write_bytes(b"\x7fELF" * 1000)
    for arguments, cause in [
        ([foreign, "-o", earlier], "notes"),
        ([phases.log, "-o", earlier, "--device", "cuda:3"], "no device cuda:3"),
        ([phases.log, "-o", log], "is a log"),
        ([phases.log, "-o", tmp_path], "is a folder"),
        ([phases.log, "-o", tmp_path / "missing" / "page.html"], "cannot write"),
    ]:
        (message,) = memhook("report", *arguments, status=2).stderr.splitlines()
        assert cause in message
    assert (earlier.read_text(), log.read_bytes()) == ("an earlier page", content)

    memhook("report", phases.log, cwd=tmp_path)
    written = (tmp_path / "memhook-report.html").read_text()
    assert written == memhook("report", phases.log, "-o", "-", cwd=tmp_path).stdout
    assert "Permission is hereby granted" in written
