"""The `ringdump` command."""

import os
import signal
import sys

from ringdump import _core


def main() -> int:
    # The command runs in C, where Python's handlers would never get a turn.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if sys.argv[1:2] == ["run"]:  # Python ignores this signal, and the launched program would inherit that.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return _core.main([os.fsencode(argument) for argument in sys.argv])


if __name__ == "__main__":
    sys.exit(main())
