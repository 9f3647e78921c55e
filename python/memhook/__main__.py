"""`python -m memhook` and the wheel's `memhook` script: they become the binary."""

import os
import signal
import sys
from collections.abc import Mapping
from typing import Any

from . import _recording
from ._binary import BAD_INPUT, MemhookError, find_binary


def _first_environment() -> Mapping[Any, Any]:
    """As it was before Python added a locale, and a preloaded library its folder."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    except OSError:
        return os.environ
    return {name: value for name, equals, value in entries if name and equals}


def main() -> int:
    arguments = sys.argv[1:]
    # With LD_PRELOAD exported, this launcher's log would pass for the newest run.
    if recording := _recording.current():
        arguments = ["probe", "forget", recording.log, "--", *arguments]
    try:
        binary = find_binary()
        # Python ignores these two, and a program under `memhook run` would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execve(binary, [binary, *arguments], _first_environment())
    except MemhookError as error:
        print(f"memhook: {error}", file=sys.stderr)
    except OSError as error:
        print(f"memhook: cannot run {binary}: {error.strerror}; reinstall memhook", file=sys.stderr)
    return BAD_INPUT


if __name__ == "__main__":
    sys.exit(main())
