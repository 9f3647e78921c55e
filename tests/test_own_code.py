"""Installed packages and CPython itself are not the user's code, wherever they lie."""

import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from harness import CACHE, PROGRAMS, call, line_of, memhook, memhook_json

WHEEL = {
    "maker/__init__.py": "def make():\n    return bytearray(64 << 20)\n",
    "maker-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: maker\nVersion: 1\n",
    "maker-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "maker-1.dist-info/RECORD": "",
}


@pytest.fixture
def project(tmp_path):
    """A folder that pip has installed a package in, beside the user's own module."""
    wheel, folder = tmp_path / "maker-1-py3-none-any.whl", tmp_path / "project"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in WHEEL.items():
            archive.writestr(name, text)
    pip = [CACHE / "tools/bin/python", "-m", "pip"]
    call([*pip, "install", "--no-index", "--target", folder, wheel])
    (folder / "helper.py").write_text("import maker\n\ndef load():\n    return maker.make()\n")
    (tmp_path / "main.py").write_text("import helper\nkept = helper.load()\n")
    return folder


def test_a_package_installed_with_target_is_not_own_code(project, record, tmp_path):
    run = record(sys.executable, tmp_path / "main.py", env={"PYTHONPATH": project})
    own_line = f"{project}/helper.py:4"
    assert run.top("line")[0]["name"] == own_line
    assert run.top("line", "--own", "maker")[0]["name"] == f"{project}/maker/__init__.py:2"

    memhook("pack", run.log, "-o", tmp_path / "pack")
    shutil.rmtree(project)
    assert memhook_json("top", tmp_path / "pack")["rows"][0]["name"] == own_line


def test_the_same_files_without_an_installers_list_are_own_code(project, record, tmp_path):
    shutil.rmtree(project / "maker-1.dist-info")
    run = record(sys.executable, tmp_path / "main.py", env={"PYTHONPATH": project})
    assert run.top("line")[0]["name"] == f"{project}/maker/__init__.py:2"


@pytest.mark.parametrize("linking", ["shared", "static"])
def test_cpythons_own_sources_are_not_own_code(linking, record, program):
    source = PROGRAMS / "embedded_python.c"
    flags = ["-I", sysconfig.get_path("include"), "-no-pie"]
    folders = [Path(sysconfig.get_config_var(name)) for name in ("LIBDIR", "LIBPL")]
    if linking == "shared":
        flags += [folders[0] / sysconfig.get_config_var("LDLIBRARY"), f"-Wl,-rpath,{folders[0]}"]
    else:
        flags += [folders[1] / sysconfig.get_config_var("LIBRARY"), "-rdynamic", "-lm"]
    run = record(program(source, *flags), env={"PYTHONHOME": sys.base_prefix})
    lines = run.bytes_by("line")
    assert next(iter(lines)) == line_of(source, "/* asks */")
    assert not any("Objects/" in line or "Python/" in line for line in lines)
