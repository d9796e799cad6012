"""Files and folders that hold a run's data, and so get its mode."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ringdump._options import StrPath


def open_output(path: StrPath, mode: int, flags: int = os.O_TRUNC) -> BinaryIO:
    """The file gets exactly this mode, whatever the umask. A terminal or a pipe keeps its own."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | flags, mode)
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        with suppress(OSError):  # Some file systems have no modes.
            os.fchmod(descriptor, mode)
    return open(descriptor, "wb")


def _folder_mode(file_mode: int) -> int:
    """As in a run, whoever may read the files may search."""
    return file_mode | (file_mode & 0o444) >> 2


def _set_mode(path: Path, file_mode: int) -> None:
    with suppress(OSError):
        now = path.lstat().st_mode
        if stat.S_ISDIR(now):
            path.chmod(_folder_mode(file_mode) | now & stat.S_ISGID)
        elif stat.S_ISREG(now):
            path.chmod(file_mode)


def make_folders(folder: StrPath, file_mode: int) -> None:
    folder = Path(os.path.abspath(folder))
    for missing in reversed([path for path in (folder, *folder.parents) if not path.is_dir()]):
        missing.mkdir(_folder_mode(file_mode), exist_ok=True)
        _set_mode(missing, file_mode)


def set_modes(folder: Path, file_mode: int) -> None:
    """For a folder that another library fills. Links are not followed."""
    _set_mode(folder, file_mode)
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            _set_mode(Path(parent, name), file_mode)
