"""`python -m memhook` and the wheel's `memhook` script: they become the binary."""

import os
import signal
import sys

from ._binary import BAD_INPUT, MemhookError, find_binary


def main() -> int:
    try:
        binary = find_binary()
        # Python ignores these two, and a program under `memhook run` would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execv(binary, [binary, *sys.argv[1:]])
    except MemhookError as error:
        print(f"memhook: {error}", file=sys.stderr)
    except OSError as error:
        print(f"memhook: cannot run {binary}: {error.strerror}; reinstall memhook", file=sys.stderr)
    return BAD_INPUT


if __name__ == "__main__":
    sys.exit(main())
