"""Runs pytest through `memhook fit`, and brings its output, status and reports back out.

fit's overlay drops all that the job writes, but for files that were open before. So the outer
pytest opens one, in which the inner one leaves its reports. fit's own verdict is about one job and
not about a suite, so it goes to another file, and the inner pytest takes the real streams back.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pytest

from .. import _binary, _recording
from ._text import printable

# The descriptors of the real stdout and stderr, and of the files for the state and the reports.
_DESCRIPTORS = "MEMHOOK_PYTEST_DESCRIPTORS"
_ENDLESS_STEPS = 1 << 62
# Of --junitxml, --log-file, pytest-html, pytest-reportlog and this plugin.
_REPORT_OPTIONS = ("xmlpath", "log_file", "htmlpath", "report_log", "memhook_json")
_PASSED_ON = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_FINISHED = "finished"


def run(
    options: argparse.Namespace, command: list[str], variables: dict[str, str], logs: str | None
) -> int:
    """In the outer pytest. Gives the inner one's status, which is negative for a signal."""
    with contextlib.ExitStack() as stack:
        logs = logs or stack.enter_context(tempfile.TemporaryDirectory(prefix="memhook-pytest-"))
        answer, errors, state, reports = (
            stack.enter_context(tempfile.TemporaryFile()) for _ in range(4)
        )
        descriptors = [os.dup(1), os.dup(2), state.fileno(), reports.fileno()]
        fit = subprocess.Popen(
            [_binary.find_binary(), "fit", f"--gpu={options.memhook_dry_run}"]
            + [f"--gpus={options.memhook_gpus}", f"--steps={_ENDLESS_STEPS}", f"--output={logs}"]
            + ["--", *command],
            env=variables | {_DESCRIPTORS: json.dumps(descriptors)},
            stdout=answer,
            stderr=errors,
            pass_fds=descriptors,
        )
        _wait_passing_on_signals(fit)
        log_name, _, progress = _text_of(state).partition("\n")
        if not log_name:
            raise _binary.MemhookError(_why_not_run(_text_of(errors), _text_of(answer)))
        if progress == _FINISHED:
            _put_in_place(reports)
        summary = json.loads(_binary.run("summary", Path(logs, log_name), "--json", warn=False))
    (process,) = summary["processes"]
    status: int | None = -process["signal"] if process["signal"] else process["exit_status"]
    if progress != _FINISHED:
        print("\nmemhook: the dry run ended before pytest had finished", file=sys.stderr)
    if status is None or (status == 0 and progress != _FINISHED):
        return pytest.ExitCode.INTERNAL_ERROR
    return status


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return os.fsdecode(file.read())


def _why_not_run(errors: str, answer: str) -> str:
    lines = [line.strip() for line in (errors + answer).splitlines()]
    is_noise = ("For more information", "memhook: the logs are in")
    text = " ".join(line for line in lines if line and not line.startswith(is_noise))
    text = text.replace("'--gpu <SIZE|NAME>'", "--memhook-dry-run").removeprefix("error: ")
    text = text.replace("'--gpus <N>'", "--memhook-gpus")
    if "--allow-writes" in text:
        text += (
            f". For that, run: memhook fit --allow-writes --gpu GPU --steps {_ENDLESS_STEPS} "
            "-- pytest --memhook"
        )
    return f"the dry run did not start: {printable(text)}"


def _wait_passing_on_signals(child: subprocess.Popen[bytes]) -> None:
    watched = {*_PASSED_ON, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    while child.poll() is None:
        received = signal.sigtimedwait(watched, 1)
        # One from the terminal has no sender, and has reached the whole group already.
        if received and received.si_signo in _PASSED_ON and received.si_pid:
            child.send_signal(received.si_signo)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, watched)


def _put_in_place(reports: IO[bytes]) -> None:
    with zipfile.ZipFile(reports) as archive:
        for member in archive.infolist():
            path = Path(os.fsdecode(member.comment))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.read(member))


def enter(config: pytest.Config) -> None:
    """In the inner pytest, before it has printed anything. Elsewhere this does nothing."""
    descriptors, recording = os.environ.pop(_DESCRIPTORS, None), _recording.current()
    if descriptors is None or recording is None:
        return
    stdout, stderr, state, reports = json.loads(descriptors)
    for real, standard in ((stdout, 1), (stderr, 2)):
        os.dup2(real, standard)
        os.close(real)
    for descriptor in (state, reports):
        os.set_inheritable(descriptor, False)
    os.write(state, os.fsencode(os.path.basename(recording.log)) + b"\n")
    own_pid = os.getpid()

    def hand_over() -> None:
        if os.getpid() != own_pid:
            return
        with open(reports, "wb") as file, zipfile.ZipFile(file, "w") as archive:
            for number, path in enumerate(_report_files(config)):
                member = zipfile.ZipInfo(str(number))
                member.comment = os.fsencode(path)
                archive.writestr(member, path.read_bytes())
        os.write(state, _FINISHED.encode())

    # Cleanups run in reverse order, so this one comes after every plugin has written its report.
    config.add_cleanup(hand_over)


def _report_files(config: pytest.Config) -> Iterator[Path]:
    names = [getattr(config.option, name, None) for name in _REPORT_OPTIONS]
    names += getattr(config.option, "memhook_keep", [])
    for name in filter(None, names):
        path = config.invocation_params.dir / os.path.expanduser(os.path.expandvars(name))
        yield from (it for it in (path, *path.rglob("*")) if it.is_file())
