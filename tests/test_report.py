"""`memhook report`, in Chromium and Firefox. Its figures must equal the command line's."""

import contextlib
import functools
import re
import shlex
import shutil
import sys

import pytest
from harness import (
    GIB,
    MIB,
    PROGRAMS,
    TESTS,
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
from report_page import (
    bytes_by_the_command_on_show,
    chart,
    click_on,
    double_click_on,
    drag,
    moment,
    number_in,
    place,
    rows_of_top,
    table,
)

PHASES = PROGRAMS / "report_phases.c"
HOSTILE = "</script></title><img src=x onerror=alert(1)>\"'&amp;{}<!--\x1b[31m\u202e"
HOSTILE_AS_SHOWN = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u{202e}")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def launch(request):
    """Gives the browser, on a system with the light or the dark theme."""
    name = request.param
    path = shutil.which(name) or shutil.which(f"{name}-browser")
    assert path, f"these tests need {name} on the PATH"

    @functools.cache
    def browser(theme):
        if name == "chromium":
            setting = f"--blink-settings=preferredColorScheme={int(theme == 'light')}"
            return playwright.chromium.launch(executable_path=path, args=[setting])
        preferences = {"ui.systemUsesDarkTheme": int(theme == "dark")}
        return playwright.firefox.launch(
            channel="moz-firefox", executable_path=path, firefox_user_prefs=preferences
        )

    with sync_playwright() as playwright:
        yield browser


@pytest.fixture
def open_report(launch, tmp_path):
    """Opens a log's page offline. In the end, it must have fetched nothing and had no error."""
    trouble = []

    def open_page(log, *filters, width=1280, theme="light", **options):
        file = tmp_path / "report.html"
        memhook("report", log, "-o", file, *filters, cwd=tmp_path)
        viewport = {"width": width, "height": 800}
        context = launch(theme).new_context(
            offline=True, viewport=viewport, color_scheme="null", **options
        )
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
        click_on(page, "cpu", across)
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
    click_on(page, "cpu", across)
    assert table(page)[0] == (line_of(PHASES, "/* spike */"), 200 * MIB, 1)


def test_dragging_and_ranges_zoom(phases, open_report):
    page = open_report(phases.log)
    before, warm = moment(page), share_of_run(phases, 2 * MIB)
    drag(page, "cpu", warm - 0.02, warm + 0.02)
    expect(page.locator("#window")).to_contain_text(" to ")
    assert moment(page) == before
    for across, size in [(0.1, 40 * MIB), (0.9, 60 * MIB)]:
        click_on(page, "cpu", across)
        assert moment(page)[0] == size
    page.click("#zoom-out")
    expect(page.locator("#window")).to_be_empty()

    page.mouse.move(*place(page, "Ranges", warm + 0.02))
    expect(page.locator("#tip div").first).to_have_text("warm")
    click_on(page, "Ranges", warm + 0.02)
    for across in (0.05, 0.95):
        click_on(page, "cpu", across)
        assert moment(page)[0] == 60 * MIB


def test_the_flame_graph_is_searched_and_zoomed_and_the_table_sorted(phases, open_report):
    page = open_report(phases.log)
    frames = page.locator(".frame")
    whole, weights = frames.first, frames.filter(has_text="load_weights")
    share = weights.bounding_box()["width"] / whole.bounding_box()["width"]
    assert share == pytest.approx(40 * MIB / moment(page)[0], abs=0.002)

    page.fill("#search", "LOAD_w")
    # The source text of the caller has the name too.
    expect(page.locator(".frame.match")).to_have_text(
        [re.compile("^main"), re.compile("^load_weights")]
    )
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
            page.locator("#table").get_by_role("button", name=heading).click()
            figures = [row[column] for row in table(page)]
            assert figures == sorted((row[column] for row in rows), reverse=is_descending)
    page.select_option("#group", "function")
    assert sorted(table(page)) == rows_of_top(phases.log, key="function")


def test_the_command_on_show_gives_the_same_bytes(phases, open_report):
    page = open_report(phases.log)
    assert bytes_by_the_command_on_show(page) == moment(page)[0] > 240 * MIB
    for button in ("#later", "#later", "#at-end", "#earlier"):
        page.click(button)
        assert bytes_by_the_command_on_show(page) == moment(page)[0]
    for across in (0.2, 0.6, 0.85, 0.93, 0.99, share_of_run(phases, 200 * MIB)):
        click_on(page, "cpu", across)
        assert bytes_by_the_command_on_show(page) == moment(page)[0]


def test_back_undoes_a_step_and_the_address_restores_the_view(phases, open_report):
    def view():
        inputs = [page.locator(it).input_value() for it in ("#search", "#group")]
        return page.locator("#window").text_content(), moment(page), inputs, table(page)

    page, warm = open_report(phases.log), share_of_run(phases, 2 * MIB)
    views = [view()]
    for step in (
        lambda: drag(page, "cpu", warm - 0.1, warm + 0.1),
        lambda: click_on(page, "cpu", 0.9),
        lambda: page.locator("#search").press_sequentially("cache"),
        lambda: page.select_option("#group", "function"),
    ):
        step()
        assert view() not in views
        views.append(view())
    page.reload()
    page.wait_for_selector("html[data-drawn-ms]")
    while views:
        assert view() == views.pop()
        if views:
            page.evaluate("new Promise(done => { onpopstate = () => done(); history.back(); })")


def test_zooming_out_keeps_the_moment_and_end_stays_in_sight(phases, open_report):
    page = open_report(phases.log)
    drag(page, "cpu", 0.1, 0.3)
    click_on(page, "cpu", 0.5)
    chosen = moment(page)
    double_click_on(page, "cpu", 0.9)
    expect(page.locator("#window")).to_be_empty()
    assert moment(page) == chosen

    drag(page, "cpu", 0.1, 0.3)
    page.click("#at-end")
    expect(page.locator("#window")).to_contain_text(" to ")
    assert not page.locator(".marker").evaluate("marker => marker.hidden")


def test_the_end_of_a_job_started_by_a_shell_is_that_of_top(program, record, open_report):
    log = record("sh", "-c", f"{program(PHASES.name)}; sleep 0.1; :").log
    page = open_report(log)
    page.click("#at-end")
    assert sorted(table(page)) == rows_of_top(log, "--at", "end")
    assert bytes_by_the_command_on_show(page) == moment(page)[0] > 40 * MIB


def test_a_frame_narrows_the_table_and_shows_its_source(phases, open_report):
    page = open_report(phases.log)
    page.fill("#search", "load_weights();")
    expect(page.locator(".frame.match")).to_have_text([re.compile("^main")])
    page.fill("#search", "")
    page.locator(".frame").filter(has_text="load_weights").click()
    assert table(page) == [(line_of(PHASES, "/* weights */"), 40 * MIB, 1)]
    expect(page.locator("#frame")).to_contain_text(re.compile(r"40.00 MiB.*malloc\(40 \* MIB\)"))


def test_the_keyboard_reaches_everything_and_controls_have_names(phases, open_report):
    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab does not reach {selector}")

    page = open_report(phases.log)
    for role in ("button", "combobox", "searchbox", "checkbox", "application"):
        named = page.get_by_role(role, name=re.compile(r"\w"))
        assert named.count() == page.get_by_role(role).count()
    tab_to(".layers button")
    page.keyboard.press("Enter")
    expect(page.locator("#moment-title")).to_be_focused()
    expect(page.locator("#moment-title")).to_be_in_viewport()

    page = open_report(phases.log)
    peak = moment(page)
    tab_to(".u-over")
    page.keyboard.press("+")
    expect(page.locator("#window")).to_contain_text(" to ")
    page.keyboard.press("ArrowLeft")
    assert moment(page)[1] < peak[1]
    tab_to(".frame")
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#frame strong")).to_be_visible()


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

    assert brightness(open_report(phases.log, theme="light")) > 200
    page = open_report(phases.log, theme="dark", width=400)
    assert brightness(page) < 50
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    page.click("#theme")
    assert brightness(page) > 200


@pytest.fixture(scope="module")
def training(simgpu, tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("training"), PROGRAMS / "report_train.py"
    log, env = (
        folder / "log",
        simgpu.env | {"SIMGPU_MEM_MB": 1536, "SIMGPU_STATE": folder / "state"},
    )
    flags = ["-q", "-o", log, "--no-host", "--holders"]
    ran = memhook("run", *flags, sys.executable, script, env=env, status=1)
    assert "OutOfMemoryError" in ran.stderr
    return log


def test_pytorch_running_out_of_memory(training, open_report):
    log = training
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


def test_tensors_by_role_and_module_and_the_steps(training, open_report):
    page = open_report(training, width=800)
    assert page.evaluate("document.documentElement.scrollWidth") <= 800
    for button in ("#at-failure", "#at-peak", "#earlier"):
        page.click(button)
        at = shlex.split(page.locator("#command").text_content())[3:]
        for key in ("role", "phase", "shape"):
            page.select_option("#group", key)
            assert sorted(table(page)) == rows_of_top(training, *at, key=key)
        page.select_option("#group", "line")
    page.select_option("#group", "module")
    outermost = rows_of_top(training, *at, "--depth", 1, key="module")
    assert set(outermost) < set(table(page))
    page.locator(".opener[aria-expanded=false]").first.click()
    assert {"up", "down"} <= {row[0] for row in table(page)}

    steps = memhook_json("steps", training)["rows"]
    worst = max(steps, key=lambda step: step["peak_bytes"])
    expect(page.locator("#steps-title")).to_contain_text(f"the worst was step {worst['step']}")
    expect(page.locator("#worst-step tr").first).to_contain_text("history.append")
    page.get_by_role("button", name="Show the peak of step 2", exact=True).click()
    assert moment(page)[0] == next(step["peak_bytes"] for step in steps if step["step"] == 2)

    page.locator("[data-finding]").first.click()
    line = line_of(PROGRAMS / "report_train.py", "loss.backward()")
    assert {row[0].removeprefix("in a thread started at ") for row in table(page)} == {line}


def test_the_holders_of_a_moment_are_those_of_top(training, open_report):
    page = open_report(training)
    page.select_option("#group", "holder")
    assert "main() local history[*]" in [row[0] for row in table(page)]
    jumps = [lambda it=it: page.click(it) for it in ("#at-failure", "#at-peak", "#at-end")]
    clicks = [lambda it=it: click_on(page, "cuda:0", it) for it in (0.5, 0.8)]
    seen = set()
    for go in jumps + clicks:
        go()
        at = shlex.split(page.locator("#command").text_content())[3:]
        assert at[-2:] == ["--by", "holder"]
        assert sorted(table(page)) == rows_of_top(training, *at[:-2], key="holder")
        seen.add(page.locator("#census").text_content())
    assert len(seen) > 1

    page.click("#at-failure")
    page.fill("#search", "local history")
    assert [row[0] for row in table(page)] == ["main() local history[*]"]
    page.select_option("#account", label="cuda:0 driver")
    expect(page.locator("#group")).to_have_value("line")
    expect(page.locator("#census")).to_be_hidden()


def test_a_bounded_run_says_where_its_whole_events_begin(open_report):
    log = TESTS / "golden" / "v2" / "bounded"
    page = open_report(log)
    expect(page.locator("body")).to_contain_text("every event is kept from 9.933s on")
    for across in (0.3, 0.6, 0.98):
        click_on(page, "cuda:0", across)
        assert bytes_by_the_command_on_show(page) == moment(page)[0]


def test_an_outlier_is_named_and_a_ranks_pid_leads_to_that_rank(
    cuda_program, simgpu, record, open_report
):
    launch = """for rank in 0 1 2; do
        echo gpu $((rank == 1 ? 900 : 100))000000 | RANK=$rank sh -c 'exec "$0"' "$0" &
    done; wait"""
    recorded = record("sh", "-c", launch, cuda_program("watch_steps.c"), env=simgpu.env)
    page = open_report(recorded.log)
    heading = page.locator(".ranks.outlier h2").text_content()
    assert heading in " ".join(memhook("summary", recorded.log).stdout.split())
    pids = page.locator(".processes button").all_text_contents()
    assert len(pids) == len(set(pids))
    pid = next(it["pid"] for it in recorded.summary()["processes"] if it["rank"] == 1)
    page.locator(".processes").get_by_role("button", name=str(pid)).click()
    assert bytes_by_the_command_on_show(page) == moment(page)[0] == 900_000_000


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
    click_on(page, "cpu", 0.95)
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
    assert (tmp_path / "report.html").stat().st_size < 5_000_000
    assert sorted(table(page)) == rows_of_top(recorded.log)
    expect(page.locator(".frame").filter(has_text="small stacks").first).to_be_visible()
    for across in (0.3, 0.6):
        click_on(page, "cpu", across)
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
