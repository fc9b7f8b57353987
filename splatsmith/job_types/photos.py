"""Loading a job's photos, and keeping them in its directory while it needs them."""

import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from .. import captures
from ..captures.view_loading import CachedViews, load_views
from ..jobs import store
from ..jobs.context import JobContext


def read_views(
    job_context: JobContext, stage: str, photos: Sequence[captures.Photo], max_size: int | None
) -> CachedViews:
    views = load_views(
        photos, max_size, lambda done, total: job_context.report_progress(stage, done / total)
    )
    for notice in views.notices:
        job_context.report_notice(notice)
    return views


def _link_or_copy_photos(job_context: JobContext, capture: captures.Capture) -> None:
    """Hard-link the photos into the job, or copy them from another disk if there is space."""
    job_directory = job_context.job.directory
    try:
        file_stats = [
            path.stat() for path in {photo.path for photo in capture.photos} if path.exists()
        ]
        copied_bytes = sum(
            file.st_size for file in file_stats if file.st_dev != job_directory.stat().st_dev
        )
        if copied_bytes > shutil.disk_usage(job_directory).free / 2:
            raise OSError(0, "they need more than half of the free disk space")
        captures.collect_photos(job_context.job.capture_directory)
    except OSError as error:
        job_context.report_notice(f"The job cannot be moved without its photos: {error.strerror}.")


@contextmanager
def keep_photos_in_job(
    job_context: JobContext, capture: captures.Capture, *, portable: bool
) -> Iterator[None]:
    """Report the capture's notices and, if `portable`, collect its photos while the block runs."""
    job = job_context.job
    for notice in capture.notices:
        job_context.report_notice(notice)
    with ThreadPoolExecutor(1) as executor:  # Copying may take minutes.
        if portable:
            executor.submit(_link_or_copy_photos, job_context, capture)
        yield
    if job.directory.is_relative_to(store.get_data_directory().resolve()):
        # Otherwise every finished job in the data directory would keep a copy of the photos.
        shutil.rmtree(job.capture_directory / "photos", ignore_errors=True)
