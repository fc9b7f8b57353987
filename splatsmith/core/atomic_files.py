"""Atomic file writes."""

import os
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomic_writer(path: Path) -> Generator[BinaryIO]:
    """Yield a stream whose content replaces `path` atomically when the block exits normally.

    On an exception, `path` is unchanged and the temporary file is deleted.
    """
    path = path.resolve()  # Replace a symlink's target, not the symlink.
    temporary_path = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        with temporary_path.open("xb") as stream:
            yield stream
        if path.exists():
            temporary_path.chmod(path.stat().st_mode)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
