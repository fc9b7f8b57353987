"""The file lock that marks a job as running. The OS releases it however the process ends."""

import os
import sys
import time
from pathlib import Path


def _try_lock(descriptor: int, *, exclusive: bool) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def release_lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        # Windows releases a lock only after a delay if the descriptor is merely closed.
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
    os.close(descriptor)


def acquire_lock(path: Path) -> int | None:
    """Return a file descriptor that holds the lock, or None if another process holds it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    # Retry for 0.5 s, because `is_lock_held` takes the lock briefly.
    for _ in range(25):
        if _try_lock(descriptor, exclusive=True):
            return descriptor
        time.sleep(0.02)
    os.close(descriptor)
    return None


def is_lock_held(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    if _try_lock(descriptor, exclusive=False):
        release_lock(descriptor)
        return False
    os.close(descriptor)
    return True
