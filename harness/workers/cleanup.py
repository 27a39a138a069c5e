"""Kills process trees and removes directories.

Run as a script, this module is the watchdog process. It imports only the standard library until it must kill a process.
"""

import os
import sys

# Creation times derive from the system clock, which may be adjusted between two reads.
_CLOCK_TOLERANCE_SECONDS = 2
# A killed process may still write briefly. On Windows, it or a virus scanner also blocks the deletion of open files.
_REMOVAL_RETRY_DELAYS = (0, 0.05, 0.5, 1, 2, 0) if sys.platform == "win32" else (0, 0.05, 0.5, 0)


def kill_process_tree(pid: int, create_time: float) -> None:
    """Kill the process group leader `pid`, its descendants, and the members of their process groups."""
    from contextlib import suppress

    import psutil

    processes: list[psutil.Process] = []
    with suppress(psutil.Error):
        leader = psutil.Process(pid)
        if abs(leader.create_time() - create_time) > _CLOCK_TOLERANCE_SECONDS:
            return  # The id now belongs to another process.
        discovered = [leader]
        while discovered:
            # Suspend each process, so that it cannot spawn children during the traversal.
            for member in discovered:
                with suppress(psutil.Error):
                    member.suspend()
            processes += discovered
            discovered = [child for child in leader.children(recursive=True) if child not in processes]
    if sys.platform != "win32":
        # An orphaned process is no longer a descendant, but it remains in its process group.
        for group in {pid, *(member.pid for member in processes)}:
            with suppress(OSError):
                os.killpg(group, 9)
    for member in processes:
        with suppress(psutil.Error):
            member.kill()


def is_link(path: str | os.PathLike[str]) -> bool:
    """Return True if `path` is a symbolic link or a Windows junction."""
    import stat

    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == 0xA0000003


def remove_directory(directory: str) -> None:
    """Remove `directory` recursively, ignoring errors. Links are removed and never followed."""
    import shutil
    import time
    from contextlib import suppress
    from pathlib import Path

    def make_writable(path: Path) -> None:
        with suppress(OSError):
            # Only Windows refuses to delete a read-only file.
            if not is_link(path) and (path.is_dir() or sys.platform == "win32"):
                path.chmod(0o700)
                for child in path.iterdir():
                    make_writable(child)

    for delay in _REMOVAL_RETRY_DELAYS:
        shutil.rmtree(directory, ignore_errors=True)
        if not os.path.lexists(directory):
            return
        make_writable(Path(directory))
        time.sleep(delay)


def main() -> None:
    """Read stdin until EOF, then kill the processes and remove the directories listed in the last complete line."""
    last_line = b"[]"
    for line in sys.stdin.buffer:
        if line.endswith(b"\n"):
            last_line = line
    import json

    sys.path.append(sys.argv[1])  # The directory that contains psutil.
    watched = json.loads(last_line)
    try:
        for process in (item for item in watched if isinstance(item, list)):
            kill_process_tree(*process)
    finally:
        for directory in (item for item in watched if isinstance(item, str)):
            remove_directory(directory)


if __name__ == "__main__":
    main()
