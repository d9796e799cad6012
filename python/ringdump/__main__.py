"""The `ringdump` command."""

import json
import os
import signal
import sys
from types import FrameType

from ringdump import _core, _statistics


class _Signalled(KeyboardInterrupt):
    """Its argument is the signal."""


def _raise_signalled(number: int, frame: FrameType | None) -> None:
    raise _Signalled(number)


def _export_statistics(
    query: object, format: str, output: bytes, follow: bool, tell: _statistics.Progress
) -> tuple[bool, bytes]:
    """The command calls this. A signal unwinds it, so that a dashboard gets all that it was sent."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _raise_signalled)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # W&B's library talks to its service through a socket.
    try:
        return True, json.dumps(_statistics.export(query, format, os.fsdecode(output), follow, tell)).encode()
    except OSError as error:
        reason = error.strerror or str(error)
        return False, os.fsencode(f"write {error.filename}: {reason}" if error.filename else reason)
    except (ImportError, ValueError) as error:
        return False, os.fsencode(str(error))


def main() -> int:
    # The command runs in C, where Python's handlers would never get a turn.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if sys.argv[1:2] == ["run"]:  # Python ignores this signal, and the launched program would inherit that.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        return _core.main([os.fsencode(argument) for argument in sys.argv], _export_statistics)
    except _Signalled as signalled:
        signal.signal(signalled.args[0], signal.SIG_DFL)
        signal.raise_signal(signalled.args[0])
        raise


if __name__ == "__main__":
    sys.exit(main())
