"""What the environment decides: paths and logging."""

import contextlib
import logging
import os
import stat
from pathlib import Path

from pyhipdnn._core.errors import warn_once

log = logging.getLogger("pyhipdnn")


def read_environment() -> None:
    configure_logging()
    for variable in ("PYHIPDNN_CACHE_DIR", "PYHIPDNN_RECORD", "PYHIPDNN_TABLE"):
        path_in(variable)


def path_in(variable: str) -> str:
    """Empty if it is unset. A relative path is made absolute in the environment itself.

    So it stays put when the program changes its directory, and child processes find the same place.
    """
    if (name := os.environ.get(variable, "")) and not name.startswith(os.sep):
        with contextlib.suppress(OSError, RuntimeError):  # the current directory is gone, or there is no home
            name = os.environ[variable] = str(Path(name).expanduser().absolute())
    return name


def configure_logging() -> None:
    level = os.environ.get("PYHIPDNN_LOG", "").strip().upper()
    if level in ("INFO", "DEBUG"):
        log.setLevel(level)
        if not log.hasHandlers():
            handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter("pyhipdnn: %(message)s"))
            log.addHandler(handler)
    elif level:
        warn_once(f"PYHIPDNN_LOG must be info or debug, not {level.lower()!r}; it is ignored")


def cache_folder() -> Path | None:
    """Where kernels and the user's cost table live, or None if there is no safe place. It may not exist yet."""
    if named := path_in("PYHIPDNN_CACHE_DIR"):
        return Path(named)
    import platformdirs

    folder = platformdirs.user_cache_path("pyhipdnn").resolve()
    # The cache holds machine code that we run, so whoever can replace it can run code as this user.
    for part in (folder, *folder.parents):
        if _others_can_replace(part, is_parent=part != folder):
            warn_once(f"other users can write to {part}, so nothing is cached on disk; set PYHIPDNN_CACHE_DIR")
            return None
    return folder


def make_private_folder(folder: Path) -> None:
    for part in reversed((folder, *folder.parents)):
        if not part.is_dir():
            part.mkdir(mode=0o755, exist_ok=True)


def _others_can_replace(folder: Path, *, is_parent: bool) -> bool:
    if os.name != "posix":
        return False
    try:
        status = folder.stat()
    except OSError:
        return False
    if status.st_uid not in (0, os.geteuid()):
        return True
    if is_parent and status.st_mode & stat.S_ISVTX:
        return False
    own_group = is_parent and status.st_gid == os.getegid() == os.geteuid()
    return bool(status.st_mode & (stat.S_IWOTH if own_group else stat.S_IWOTH | stat.S_IWGRP))
