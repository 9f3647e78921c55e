"""The README's commands run, and the manual's links lead somewhere."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import BUILT, ROOT, call, memhook

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_readmes_commands(simgpu, tmp_path):
    first, setup, *later = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    shutil.copy(ROOT / "examples/serve.py", tmp_path / "infer.py")
    path = f"{BUILT}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    script = "".join([setup, first, *later])
    result = call(["sh", "-ec", script], env=simgpu.env | {"PATH": path}, cwd=tmp_path)
    assert len(list((tmp_path / "memhook-logs").iterdir())) == 3
    assert "868.8 MiB" in result.stdout and "infer.py:25" in result.stdout
    assert (tmp_path / "report.html").exists() and "warning" not in result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\(([^)#:]+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_each_command_has_an_example_and_completes():
    commands = re.findall(r"^  (\w+) ", memhook("--help").stdout.split("Options:")[0], re.M)
    assert len(commands) > 14
    completions = memhook("completions", "bash").stdout
    for command in set(commands) - {"help"}:
        assert f"memhook {command}" in memhook(command, "--help").stdout.split("Example:")[1]
        assert command in completions
