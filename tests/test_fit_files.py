"""A dry run sees its own writes, and leaves the user's files as they were."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import BUILT, PROGRAMS, call

NOBODY = 65534
VANDAL = """set -e
    echo rubbish >checkpoint/weights; echo rubbish >>log.txt; : >link; echo new >new
    grep -q rubbish checkpoint/weights
    sh -c 'grep -q new new && echo child >"$HOME/notes" && echo child >"$SHARED_MEMORY/file"'
    chmod 0 log.txt; touch -d 2001-01-01 checkpoint/config; ln checkpoint/config hard; : >hard
    mv checkpoint/config config; mv checkpoint old; rm -r best; rm "$OUTSIDE/file"
    test ! -e checkpoint -a ! -e best -a -e old/weights -a ! -e "$OUTSIDE/file"
    echo "it saw its writes"
"""


def state_of(*folders):
    paths = sorted(path for folder in folders for path in folder.rglob("*"))
    return {
        path: (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
        for path in paths
        if path.is_file() and not {"logs", ".cache"} & set(path.parts)
    }


class User:
    """Has a home, a folder outside it and one in /dev/shm, each with files to lose."""

    def __init__(self, top, shared_memory, is_nobody):
        self.home, self.shared_memory = top / "home", shared_memory
        self.outside = top / "data/projects/mine"
        self.work, self.binaries = self.home / "my work", top / "bin"
        self.become = []
        names = ["checkpoint/weights", "checkpoint/config", "best/weights", "log.txt"]
        files = [self.work / name for name in names] + [self.home / "notes"]
        for path in [*files, self.outside / "file", shared_memory / "file"]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"last week's {path.name}")
        (self.work / "link").symlink_to(self.outside / "file")
        self.binaries.mkdir()
        for name in ("memhook", "libmemhook.so", "libmemhook_simulator.so"):
            shutil.copy(BUILT / name, self.binaries)
        if is_nobody and os.geteuid() == 0:
            top.chmod(0o755)
            call(["chown", "-hR", f"{NOBODY}:{NOBODY}", self.home, self.outside, shared_memory])
            self.become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]

    def state(self):
        return state_of(self.home, self.outside, self.shared_memory)

    def fit(self, script, *flags, launcher=(), env=None):
        """None of these jobs uses the GPU, so none gets a verdict."""
        variables = {"HOME": self.home, "XDG_CACHE_HOME": self.home / ".cache"}
        variables |= dict.fromkeys(["HF_HOME", "HF_HUB_CACHE", "TORCH_HOME"], "")
        variables |= {"OUTSIDE": self.outside, "SHARED_MEMORY": self.shared_memory, **(env or {})}
        words = ["fit", "--gpu", "t4", *(flags or ["-o", "logs"]), "--", "sh", "-c", script]
        words += [f"--output={self.outside}/new"]
        command = [*self.become, *launcher, self.binaries / "memhook", *words]
        result = call(command, env=variables, cwd=self.work, status=2)
        return result.stdout + result.stderr


@pytest.fixture(params=[False, True], ids=["as ourselves", "without privileges"])
def user(request):
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as top, tempfile.TemporaryDirectory(dir="/dev/shm") as shm:
        yield User(Path(top), Path(shm), request.param)


def test_files_survive_writes_renames_and_deletions(user):
    before = user.state()
    assert "it saw its writes" in user.fit(VANDAL)
    assert user.state() == before


def test_allow_writes_lifts_that(user):
    assert "it saw its writes" in user.fit(VANDAL, "--allow-writes", "-o", "logs")
    assert (user.work / "old/weights").read_text() == "rubbish\n"


def test_a_log_folder_that_holds_the_users_files_does_not_expose_them(user):
    before = user.state()
    assert "it saw its writes" in user.fit(VANDAL, "-o", ".")
    assert before.items() < user.state().items()


def test_downloads_reach_their_cache_and_nothing_is_left_behind(user):
    scratch = user.home / "scratch"
    call([*user.become, "mkdir", scratch])
    script = "echo model >~/.cache/huggingface/hub/blob; echo $WANDB_MODE; sleep 1000 &"
    assert "disabled" in user.fit(script, env={"TMPDIR": scratch})
    assert (user.home / ".cache/huggingface/hub/blob").read_text() == "model\n"
    assert list(scratch.iterdir()) == [] and not (user.home / ".cache/torch").exists()


def test_without_an_overlay_the_job_is_not_run(user, program):
    without = shutil.copy(program(PROGRAMS / "without.c"), user.binaries)
    before, said = user.state(), user.fit(VANDAL, launcher=[without, "unshare"])
    assert "the job was not run" in said and "--allow-writes" in said
    assert user.state() == before
