"""Loads training views in parallel, into a cache with a memory budget."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import IO

import numpy as np

from ..core.cameras import Camera, View
from ..core.errors import SplatsmithError
from .capture import Photo, format_name_list
from .view_decoding import decode_views

MEMORY_BUDGET_BYTES = 3 * 2**30  # Pixel data beyond this is spilled to a temporary file.
_DISK_RESERVE_BYTES = 2 * 2**30


class CachedViews(Sequence[View]):
    """A sequence of views, each of which is loaded from the cache when it is indexed."""

    def __init__(self) -> None:
        self.cameras: list[Camera] = []
        self.notices: list[str] = []  # Warnings about skipped photos.
        self._view_loaders: list[Callable[[], View]] = []

    def __len__(self) -> int:
        return len(self._view_loaders)

    def __getitem__(self, index: int) -> View:  # type: ignore[override]
        return self._view_loaders[index]()


class _ViewCache:
    """Stores views in memory up to the budget, then on disk while it has free space."""

    def __init__(self, memory_budget_bytes: int) -> None:
        self._remaining_bytes, self._lock = memory_budget_bytes, threading.Lock()
        self._spill_file: IO[bytes] | None = None
        self._cache_directory = ""

    def store_view(self, view: View, reload_view: Callable[[], View]) -> Callable[[], View]:
        """Store `view` and return its loader, which is `reload_view` if the disk is nearly full."""
        arrays = [view.pixels] if view.mask is None else [view.pixels, view.mask]
        with self._lock:
            self._remaining_bytes -= sum(array.nbytes for array in arrays)
            if self._remaining_bytes >= 0:
                return lambda: view
            file = self._open_spill_file()
            if shutil.disk_usage(self._cache_directory).free < _DISK_RESERVE_BYTES:
                return reload_view
            file_offset = file.seek(0, os.SEEK_END)
            for array in arrays:
                file.write(array.data)
        shapes = [array.shape for array in arrays]
        view_metadata = replace(view, pixels=np.empty(0), mask=None)

        def read_spilled_view() -> View:
            pixels, *mask = arrays = [np.empty(shape, np.uint8) for shape in shapes]
            with self._lock:
                file.seek(file_offset)
                for array in arrays:
                    file.readinto(array.data)  # type: ignore[attr-defined]
            return replace(view_metadata, pixels=pixels, mask=mask[0] if mask else None)

        return read_spilled_view

    def _open_spill_file(self) -> IO[bytes]:
        if self._spill_file is None:
            import platformdirs

            # The system's temporary directory is often a RAM-backed tmpfs.
            self._cache_directory = platformdirs.user_cache_dir(
                "splatsmith", False, ensure_exists=True
            )
            self._spill_file = tempfile.TemporaryFile(dir=self._cache_directory)  # noqa: SIM115
            weakref.finalize(self, self._spill_file.close)
        return self._spill_file


def _reload_view(photo: Photo, max_size: int | None) -> View:
    (view,) = decode_views([photo], max_size)
    if isinstance(view, View):
        return view
    raise SplatsmithError(f"A photo changed during training: {view}.")


def load_views(
    photos: Sequence[Photo],
    max_size: int | None,
    progress: Callable[[int, int], None] | None = None,
    memory_budget_bytes: int = MEMORY_BUDGET_BYTES,
) -> CachedViews:
    """Load undistorted views, at most `max_size` pixels per side, in the order of `photos`.

    Unreadable photos are skipped and listed in the result's `notices`. `progress` receives
    (completed count, total count), and may raise to cancel.
    """
    cache, views, error_messages = _ViewCache(memory_budget_bytes), CachedViews(), []
    for completed_count, (photo, view) in enumerate(
        zip(photos, decode_views(photos, max_size), strict=True), 1
    ):
        if isinstance(view, View):
            views.cameras.append(view.camera)
            views._view_loaders.append(
                cache.store_view(view, partial(_reload_view, photo, max_size))
            )
        else:
            error_messages.append(str(view))
        if progress:
            progress(completed_count, len(photos))
    if error_messages and not views:
        raise SplatsmithError(f"No photo can be read: {format_name_list(error_messages, 3)}.")
    if error_messages:
        views.notices.append(
            f"{len(error_messages):,} of {len(photos):,} photos could not be read and were "
            f"skipped: {format_name_list(error_messages)}."
        )
    return views
