"""The README's commands run, and the manual's links lead somewhere."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import BUILT, ROOT, call, memhook

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PATH = f"{BUILT}:{Path(sys.executable).parent}:{os.environ['PATH']}"


def readme_blocks(language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.S)


def test_the_readmes_commands(simgpu, tmp_path):
    _, questions, *recordings = readme_blocks("sh")
    shutil.copy(ROOT / "examples/serve.py", tmp_path / "infer.py")
    shutil.copy(ROOT / "examples/serve.py", tmp_path / "train.py")
    (run,) = re.findall(r"^    (memhook run .*\n)", (ROOT / "README.md").read_text(), re.M)
    script = "".join([run, *recordings, questions])
    result = call(["sh", "-ec", script], env=simgpu.env | {"PATH": PATH}, cwd=tmp_path)
    assert len(list((tmp_path / "memhook-logs").iterdir())) == 3
    assert "868.8 MiB" in result.stdout and "infer.py:25" in result.stdout
    assert (tmp_path / "report.html").exists() and "warning" not in result.stderr


def test_the_readmes_diagnosis_and_its_remedy_are_real_output(tmp_path):
    def lines(text):
        return re.sub(r" at [\d.]+ m?s:", " at TIME:", text).splitlines()

    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    printed = call(["sh", "-c", readme_blocks("sh")[0]], env={"PATH": PATH}, cwd=tmp_path).stdout
    shown = lines("".join(readme_blocks("text")))
    assert len(shown) > 15
    assert [line for line in shown if line not in [*lines(printed), "…"]] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\(([^)#:]+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]


def test_each_command_has_an_example_and_completes():
    commands = re.findall(r"^  (\w+) ", memhook("--help").stdout.split("Options:")[0], re.M)
    assert len(commands) > 14
    completions = memhook("completions", "bash").stdout
    for command in set(commands) - {"help"}:
        assert f"memhook {command}" in memhook(command, "--help").stdout.split("Example:")[1]
        assert command in completions
